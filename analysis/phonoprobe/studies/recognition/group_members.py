"""The speakers whose error rates are compared, and intersections of variables."""

from collections.abc import Collection, Iterable

import pandas as pd

from phonoprobe.corpora.labels import find_column, normalize_label

INTERSECTION_SEPARATOR = "+"
MEMBER_COLUMNS = ["variable", "group", "speaker", "reference", "reason"]


def split_variable(name: str) -> list[str]:
    """Return the variables of the intersection `name`, or `[name]` if it is not one."""
    return [part.strip() for part in name.split(INTERSECTION_SEPARATOR)]


def add_intersection_columns(speakers: pd.DataFrame, variables: Iterable[str]) -> pd.DataFrame:
    """Return `speakers` with a column for each of `variables` of the form `gender+age`.

    Its labels have the form `female + adult`, and are null if any part is. Apply relabeling rules
    first. A name that is already a column, or has a part that is not, adds nothing.
    """
    columns, speakers = speakers.columns.drop("speaker"), speakers.copy()
    for name in variables:
        parts = [find_column(columns, part) for part in split_variable(name)]
        if find_column(columns, name) is None and all(parts):
            first, *others = (speakers[part].astype("str").replace("", None) for part in parts)
            speakers[name] = first.str.cat(others, sep=f" {INTERSECTION_SEPARATOR} ")
    return speakers


def select_members(
    groups: pd.DataFrame, scored_speakers: Collection[str], min_speakers: int
) -> pd.DataFrame:
    """Return the `MEMBER_COLUMNS` of the labeled speakers that their variable includes.

    `reason` is empty if the group has `min_speakers` of the `scored_speakers`. Speakers outside
    `scored_speakers` are omitted. Each variable's rows start with its reference group.

    Args:
        groups: `variable`, `group` and `speaker`, and optionally `reference` (by default, and if
            that group is too small, the largest group) and `reason`. Only a `reason` that starts
            with "excluded:" removes a speaker: the others concern alignment and probes.
        scored_speakers: The speakers who have a reference transcript and a hypothesis.
        min_speakers: The smallest group that gets estimates.
    """
    table = groups.reindex(columns=MEMBER_COLUMNS).astype("str").fillna("")
    is_included = (table.group != "") & ~table.reason.str.startswith("excluded:")
    table = table[is_included & table.speaker.isin(scored_speakers)]
    parts = [table.head(0)]
    for _, rows in table.groupby("variable", sort=False):
        sizes, requested = rows.group.value_counts(), normalize_label(rows.reference.iloc[0])
        names = list(sizes.index[sizes >= min_speakers])
        reference = min(
            names,
            key=lambda g: (normalize_label(g) != requested, -sizes[g], g.casefold()),
            default="",
        )
        reason = f"a group needs at least {min_speakers} speakers with transcripts"
        rows = rows.assign(reference=reference, reason=reason).sort_values("group", kind="stable")
        rows.loc[rows.group.isin(names), "reason"] = ""
        parts += [rows[rows.group == reference], rows[rows.group != reference]]
    return pd.concat(parts, ignore_index=True)


def count_gaps(members: pd.DataFrame) -> int:
    """Return the number of groups in `members` that are compared with a reference group."""
    compared = members[(members.reason == "") & (members.group != members.reference)]
    return len(compared.drop_duplicates(["variable", "group"]))
