"""Assignment of speakers to the groups of each variable, with a reason for every exclusion."""

import logging
from collections.abc import Collection, Mapping

import pandas as pd
from pydantic import Field

from phonoprobe.config.params import Settings
from phonoprobe.corpora.labels import find_column, normalize_label
from phonoprobe.errors import UserError
from phonoprobe.studies.fairness.speaker_splits import GroupSettings

logger = logging.getLogger(__name__)

GROUP_COLUMNS = ["variable", "group", "speaker", "gender", "reference", "reason"]


class Variable(Settings):
    """An entry of a corpus's `variables` in params.yaml."""

    reference: str | None = None
    include: dict[str, list[str]] = Field(default={})
    exclude: dict[str, list[str]] = Field(default={})


def assign_groups(
    speakers: pd.DataFrame,
    aligned_speakers: Collection[str],
    variables: Mapping[str, Variable],
    settings: GroupSettings,
) -> pd.DataFrame:
    """Return a row per variable and speaker. `reason` is empty if the speaker is compared."""
    gender_column = find_column(speakers.columns, "gender")
    genders = speakers[gender_column].fillna("") if gender_column else ""
    is_unaligned = ~speakers.speaker.isin(aligned_speakers)
    tables = [pd.DataFrame(columns=GROUP_COLUMNS)]
    for name, variable in variables.items():
        groups, requested = _get_labels(speakers, name), variable.reference
        reasons = _get_exclusion_reasons(speakers, variable)
        reasons = reasons.mask(groups == "", f"no {name} is given")
        reasons = reasons.mask((reasons == "") & is_unaligned, "no aligned speech")
        undersized = _find_undersized_groups(groups[reasons == ""].value_counts(), settings)
        reasons = reasons.mask(reasons == "", groups.map(undersized).astype("str").fillna(""))
        reference = _select_reference(groups[reasons == ""].value_counts(), requested)
        if reference and requested and normalize_label(reference) != normalize_label(requested):
            logger.warning(
                "%s: using reference %r; %r is not compared.", name, reference, requested
            )
        table = speakers[["speaker"]].assign(variable=name, group=groups, gender=genders)
        tables.append(table.assign(reference=reference, reason=reasons))
    return pd.concat(tables, ignore_index=True).astype("str")


def select_compared_speakers(groups: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the `assign_groups` table that take part in the comparison."""
    return groups[groups.reason == ""]


def select_included_speakers(groups: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that pass their variable's `include` and `exclude`, compared or not."""
    return groups[~groups.reason.str.startswith("excluded:")]


def sort_reference_first(groups: Collection[str], reference: str) -> list[str]:
    """Return the distinct `groups` in result-table order: `reference`, then alphabetically."""
    return sorted(set(groups), key=lambda group: (group != reference, group))


def _get_labels(speakers: pd.DataFrame, name: str) -> pd.Series:
    columns = speakers.columns.drop("speaker")
    if (column := find_column(columns, name)) is None:
        raise UserError(
            f"The corpus has no speaker column {name!r}. Add it, or use one of the existing"
            f" columns: {', '.join(columns) or 'none'}."
        )
    return speakers[column].fillna("")


def _get_exclusion_reasons(speakers: pd.DataFrame, variable: Variable) -> pd.Series:
    reasons = pd.Series("", index=speakers.index)
    for name, values in variable.include.items():
        is_match = _match_labels(_get_labels(speakers, name), values)
        reasons = reasons.where(is_match, f"excluded: {name} is not {' or '.join(values)}")
    for name, values in variable.exclude.items():
        labels = _get_labels(speakers, name)
        reasons = reasons.mask(_match_labels(labels, values), f"excluded: {name} is " + labels)
    return reasons


def _match_labels(labels: pd.Series, values: list[str]) -> pd.Series:
    return labels.map(normalize_label).isin(map(normalize_label, values))


def _find_undersized_groups(sizes: pd.Series, settings: GroupSettings) -> dict[str, str]:
    """Map each group that cannot be compared to the reason. `sizes` has the speaker counts."""
    reason = f"a group needs at least {settings.min_speakers} speakers"
    reasons = dict.fromkeys(sizes.index[sizes < settings.min_speakers], reason)
    groups = _sort_by_size(sizes.drop(list(reasons)))
    while len(groups) > 1 and not settings.count_training_speakers(sizes[groups[-1]], len(groups)):
        reasons[groups.pop()] = "too few speakers to balance against so many groups"
    if len(groups) == 1:
        reasons[groups[0]] = "there is no other group to compare it with"
    return reasons


def _select_reference(sizes: pd.Series, requested: str | None) -> str:
    """Return the `requested` group if it is in `sizes`, else the largest, else an empty string."""
    groups = _sort_by_size(sizes)
    matches = [g for g in groups if requested and normalize_label(g) == normalize_label(requested)]
    return next(iter(matches or groups), "")


def _sort_by_size(sizes: pd.Series) -> list[str]:
    return sorted(sizes.index, key=lambda group: (-sizes[group], group.casefold()))
