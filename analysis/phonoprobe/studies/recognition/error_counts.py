"""Reference transcripts, and the edit counts of each utterance and speaker."""

import pandas as pd
from rapidfuzz.distance import Levenshtein

from phonoprobe.alignment.utterance_alignment import TRANSCRIPT_MISMATCH
from phonoprobe.studies.recognition.normalization import normalize_transcripts
from phonoprobe.text import is_placeholder_transcript, strip_sample_range

EDIT_TYPES = {"replace": "substitution", "delete": "deletion", "insert": "insertion"}
EDIT_COUNTS = [f"{edit_type}s" for edit_type in EDIT_TYPES.values()]
COUNT_COLUMNS = ["words", "errors", *EDIT_COUNTS, "characters", "character_errors"]
# Rate -> its numerator and denominator.
RATES = {"wer": ("errors", "words"), "cer": ("character_errors", "characters")}
RATES |= {f"{name}_rate": (f"{name}s", "words") for name in EDIT_TYPES.values()}


def select_references(
    utterances: pd.DataFrame,
    dropped: pd.DataFrame | None = None,
    transcribed: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return each utterance's `speaker`, normalized `transcript` and `reason` for exclusion.

    `reason` is empty if the transcript can serve as a reference.

    Args:
        utterances: The manifest's utterances: `utterance`, `speaker` and `text`.
        dropped: The alignment's table of that name, if there is one. Only mismatched transcripts
            are excluded: the other dropped recordings are the hardest, and must count.
        transcribed: The alignment's automatic transcripts, which are never references.
    """
    table = utterances[["utterance", "speaker"]].reset_index(drop=True)
    texts = utterances.text.fillna("").reset_index(drop=True)
    table["transcript"] = normalize_transcripts(texts.map(strip_sample_range))
    is_placeholder = texts.isin(set(filter(is_placeholder_transcript, texts.unique())))
    reasons = pd.Series("", table.index, dtype="str")
    reasons = reasons.mask(is_placeholder | (table.transcript == ""), "no transcript")
    if dropped is not None:
        mismatches = dropped.utterance[dropped.reason == TRANSCRIPT_MISMATCH]
        reasons = reasons.mask(table.utterance.isin(mismatches), TRANSCRIPT_MISMATCH)
    if transcribed is not None:
        reasons = reasons.mask(table.utterance.isin(transcribed.utterance), "automatic transcript")
    return table.assign(reason=reasons)


def count_errors(references: pd.DataFrame, hypotheses: pd.DataFrame) -> pd.DataFrame:
    """Return the usable `references` with the normalized `hypothesis` and the `COUNT_COLUMNS`.

    `hypotheses` has `utterance` and `text`. An empty or null `text` deletes every word. An
    utterance without a row was not decoded, and is omitted.
    """
    table = references.loc[references.reason == "", ["utterance", "speaker", "transcript"]]
    table = table.merge(hypotheses[["utterance", "text"]], on="utterance", validate="one_to_one")
    table["hypothesis"] = normalize_transcripts(table.pop("text"))
    rows = []
    for reference, hypothesis in zip(
        table.transcript.tolist(), table.hypothesis.tolist(), strict=True
    ):
        words = reference.split()
        tags = [edit.tag for edit in Levenshtein.editops(words, hypothesis.split())]
        character_counts = len(reference), Levenshtein.distance(reference, hypothesis)
        rows.append((len(words), len(tags), *map(tags.count, EDIT_TYPES), *character_counts))
    return table.join(pd.DataFrame(rows, columns=COUNT_COLUMNS, dtype="int64"))


def compute_speaker_rates(counts: pd.DataFrame) -> pd.DataFrame:
    """Return the totals of `counts` and the `RATES`, indexed by speaker."""
    by_speaker = counts.groupby("speaker")
    totals = by_speaker[COUNT_COLUMNS].sum().assign(utterances=by_speaker.size())
    return totals.assign(**{rate: totals[a] / totals[b] for rate, (a, b) in RATES.items()})
