"""The encoder-independent part of the fairness study: groups, splits and target phonemes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from phonoprobe.io.tables import TableSet
from phonoprobe.studies.fairness.speaker_groups import (
    Variable,
    assign_groups,
    select_compared_speakers,
    select_included_speakers,
)
from phonoprobe.studies.fairness.speaker_splits import GroupSettings, draw_splits

EMPTY_MIN_SIZES = pd.DataFrame(columns=["variable", "speakers"])


@dataclass(frozen=True)
class StudyDesign(TableSet):
    """The design of the fairness study for one corpus.

    Attributes:
        groups: A row per variable and speaker, from `assign_groups`.
        splits: The speakers' roles, from `draw_splits`. Empty if no groups can be compared.
        phonemes: The target phonemes and their token counts, most frequent first.
        words: For each variable, the words that occur in all of its groups.
        speech: For each speaker, the aligned and dropped word counts and the mean phone duration.
        losses: Dropped speakers, utterances and words, by group and reason.
        min_sizes: For each variable, the fewest `speakers` with which a further group is compared.
    """

    groups: pd.DataFrame
    splits: pd.DataFrame
    phonemes: pd.DataFrame
    words: pd.DataFrame
    speech: pd.DataFrame
    losses: pd.DataFrame
    min_sizes: pd.DataFrame = field(default_factory=EMPTY_MIN_SIZES.copy)

    @property
    def members(self) -> pd.DataFrame:
        """The `variable`, `group` and `speaker` of each compared speaker."""
        return select_compared_speakers(self.groups)[["variable", "group", "speaker"]]

    def select_read_rows(self, phones: pd.DataFrame) -> pd.Index:
        """Return the index of the `phones` that are target phonemes of compared speakers."""
        is_member = phones.speaker.isin(self.members.speaker)
        return phones.index[is_member & phones.phone.isin(self.phonemes.phone)]

    def get_reference(self, variable: str) -> str:
        """Return the reference group of `variable`."""
        return self.groups.reference[self.groups.variable == variable].iloc[0]


def build_study_design(
    utterances: pd.DataFrame,
    speakers: pd.DataFrame,
    phones: pd.DataFrame,
    dropped: pd.DataFrame,
    variables: Mapping[str, Variable],
    settings: GroupSettings,
) -> StudyDesign:
    """Build the design from a manifest's tables, its aligned `phones` and the `dropped` speech."""
    phones = phones.merge(utterances[["utterance", "speaker"]])
    counts = phones.phone.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    phonemes = counts.head(settings.phonemes).rename("tokens").reset_index()
    targets = phones[phones.phone.isin(phonemes.phone)]
    groups = assign_groups(speakers, set(targets.speaker), variables, settings)
    members = select_compared_speakers(groups)
    group_counts = members.groupby("variable").group.nunique()
    min_sizes = [(name, settings.get_min_size(group_counts.get(name, 1) + 1)) for name in variables]
    return StudyDesign(
        groups=groups,
        splits=draw_splits(members, settings),
        phonemes=phonemes,
        words=_find_shared_words(phones, members),
        speech=_summarize_speech(phones, targets, dropped),
        losses=_summarize_losses(dropped, select_included_speakers(groups)),
        min_sizes=pd.DataFrame(min_sizes, columns=EMPTY_MIN_SIZES.columns),
    )


def _find_shared_words(phones: pd.DataFrame, members: pd.DataFrame) -> pd.DataFrame:
    words = phones.loc[phones.word != "", ["speaker", "word"]].drop_duplicates().merge(members)
    counts = words.groupby(["variable", "word"]).group.nunique().reset_index()
    group_counts = counts.variable.map(members.groupby("variable").group.nunique())
    return counts.loc[counts.group == group_counts, ["variable", "word"]]


def _summarize_speech(
    phones: pd.DataFrame, targets: pd.DataFrame, dropped: pd.DataFrame
) -> pd.DataFrame:
    aligned_counts = phones.drop_duplicates(["utterance", "word_index"]).speaker.value_counts()
    dropped_counts = dropped.groupby("speaker").words.sum()
    counts = pd.DataFrame({"words": aligned_counts, "words_lost": dropped_counts}).fillna(0)
    durations = 1000 * (targets.end - targets.start).groupby(targets.speaker).mean()
    return counts.assign(duration_ms=durations).rename_axis("speaker").reset_index()


def _summarize_losses(dropped: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    losses = dropped.merge(groups[["variable", "group", "speaker"]])
    return losses.groupby(["variable", "group", "reason"], as_index=False).agg(
        speakers=("speaker", "nunique"), utterances=("utterance", "nunique"), words=("words", "sum")
    )
