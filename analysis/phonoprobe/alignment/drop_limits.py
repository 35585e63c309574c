"""Stop a study whose alignment dropped too much of the corpus, or of one group."""

import pandas as pd

from phonoprobe.alignment.utterance_alignment import TRANSCRIPT_MISMATCH
from phonoprobe.corpora.manifest import DropLimitSettings, check_drop_fraction, format_dropped_rows
from phonoprobe.errors import UserError

MIN_GROUP_MISMATCH_COUNT = 3  # fewer can be chance in a small group
ALIGNMENT_HINT = (
    "Check that each transcript is in English and belongs to its recording, and that the rows of"
    " the text column are not shifted."
)


def check_alignment_losses(
    dropped: pd.DataFrame,
    utterances: pd.DataFrame,
    groups: pd.DataFrame,
    drop_limit: DropLimitSettings,
) -> None:
    """Raise `UserError` if too many of a group's transcripts mismatch, or too much is dropped.

    Args:
        dropped: The alignment's `dropped` table.
        utterances: The manifest's utterances.
        groups: The result of `assign_groups` if every speaker had aligned speech.
        drop_limit: The largest fraction of a group's, and of all, utterances that may be dropped.
    """
    mismatches = dropped[dropped.reason == TRANSCRIPT_MISMATCH]
    members = groups.loc[groups.reason == "", ["variable", "group", "speaker"]]
    rows = members.merge(utterances[["utterance", "speaker"]])
    rows["is_mismatch"] = rows.utterance.isin(mismatches.utterance)
    counts = rows.groupby(["variable", "group"]).is_mismatch.agg(
        mismatch_count="sum", utterance_count="size", fraction="mean"
    )
    excessive = counts[
        (counts.mismatch_count >= MIN_GROUP_MISMATCH_COUNT)
        & (counts.fraction > drop_limit.max_share)
    ].sort_values("fraction", ascending=False)
    if len(excessive):
        summary = "; ".join(
            f"{row.mismatch_count} of {row.utterance_count} where {row.variable} is {row.group!r}"
            for row in excessive.reset_index().itertuples()
        )
        raise UserError(
            f"More transcripts do not match their audio than loss.max_share"
            f" ({drop_limit.max_share:.0%}) allows in a group: {summary}. {ALIGNMENT_HINT}\n"
            + format_dropped_rows(mismatches)
        )
    check_drop_fraction(dropped, len(utterances), drop_limit, ALIGNMENT_HINT)
