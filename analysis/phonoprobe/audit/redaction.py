"""Remove from an audit's result tables what identifies a speaker or a local directory.

The report, the figures and the JSON result are built from the redacted tables only.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phonoprobe.corpora.labels import find_column, normalize_label

MIN_NAMED_GROUP_SIZE = 3
MIN_NAMED_GROUP_SIZE_IF_NEAR_UNIQUE = 6
MAX_CATEGORY_COUNT = 3  # a column with so few values, such as gender, is never near-unique
POOLED_GROUP = "(small groups)"
WITHHELD = "(withheld)"
# An e-mail address or an absolute path, which is withheld however many speakers share it.
SENSITIVE_PATTERN = re.compile(r"[\w.+-]@[\w-]+\.\w|^(~?/|[A-Za-z]:[\\/]|\\\\)\w")
PRIVATE_TABLES = ("fairness/example.csv",)
COUNT_COLUMNS = ("speakers", "utterances", "words")
KEY_COLUMNS = ("corpus", "encoder", "baseline", "variable")
TABLES_BY_REASON = ("left_out", "losses", "unscored")
GROUP_COLUMNS = ("group", "reference", "trained_on", "best", "worst")
FORMULA_PREFIXES = ("=", "+", "-", "@", "'")


def is_near_unique(labels: pd.Series) -> bool:
    """Return whether most labeled speakers share their value with few others, as with names."""
    sizes = labels.value_counts()
    rare_count = sizes[sizes < MIN_NAMED_GROUP_SIZE_IF_NEAR_UNIQUE].sum()
    return len(sizes) > MAX_CATEGORY_COUNT and rare_count > sizes.sum() / 2


def is_identifying(labels: pd.Series) -> bool:
    """Return whether a speaker column is near-unique, or has e-mail addresses or paths."""
    has_sensitive_value = any(map(SENSITIVE_PATTERN.search, labels.dropna().unique()))
    return has_sensitive_value or is_near_unique(labels) or labels.dropna().is_unique


def find_withheld_labels(speakers: pd.DataFrame, min_compared_size: int) -> pd.DataFrame:
    """Return the `variable`, `group`, `speakers` and `published_as` of each label to withhold.

    A small group is pooled. A group with `min_compared_size` speakers has estimates, so it is
    never pooled; it gets a number if its label is an e-mail address, a path or a speaker's ID.
    """
    rows = []
    # A short ID, such as "1" or "F", equals a label by coincidence.
    ids = {name for name in speakers.speaker if len(name) > 2 and not name.isdigit()}
    for variable in speakers.columns.drop("speaker"):
        labels = speakers[variable].replace("", None)
        min_size = MIN_NAMED_GROUP_SIZE
        if is_near_unique(labels):
            min_size = MIN_NAMED_GROUP_SIZE_IF_NEAR_UNIQUE
        for number, (group, size) in enumerate(labels.value_counts().items(), 1):
            if size < min(min_size, min_compared_size):
                rows.append((variable, group, size, POOLED_GROUP))
            elif SENSITIVE_PATTERN.search(group) or not ids.isdisjoint(group.split(" + ")):
                rows.append((variable, group, size, f"(group {number})"))
    return pd.DataFrame(rows, columns=["variable", "group", "speakers", "published_as"])


@dataclass(frozen=True)
class Redactor:
    """Rewrites result tables.

    Attributes:
        withheld: The table of `find_withheld_labels`.
        encoder_names: The published name of each encoder that was given as a path.
    """

    withheld: pd.DataFrame
    encoder_names: Mapping[str, str]

    def copy_tables(self, source: Path, destination: Path) -> None:
        """Write each CSV file under `source`, except `PRIVATE_TABLES`, to `destination`."""
        for path in sorted(source.rglob("*.csv")):
            name = path.relative_to(source).as_posix()
            if name in PRIVATE_TABLES or not path.read_bytes().strip():
                continue
            table = _read_cells(path)
            if name == "provenance/encoders.csv":  # its base names can collide
                table["encoder"] = _read_cells(source / "inputs/encoders.csv").encoder
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            table = self._redact_table(table, path.stem)
            table.to_csv(destination / name, index=False, lineterminator="\n")

    def _redact_table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        table = table.drop(columns=["speaker", "utterance"], errors="ignore")
        for path in sorted(self.encoder_names, key=len, reverse=True):
            published = self.encoder_names[path]
            table = table.replace(path, _escape_formula(published))
            for column in table.columns.intersection(["reason", "value"]):
                table[column] = table[column].str.replace(path, published, regex=False)
        if "reason" in table:
            labels = self._normalize_withheld_labels()
            reasons = {reason: _redact_reason(reason, labels) for reason in table.reason.unique()}
            table["reason"] = table.reason.map(reasons)
        if name == "parameters":
            return self._redact_parameters(table)
        if "variable" not in table:
            return table
        for variable, rows in table.groupby("variable"):
            column = find_column(self.withheld.variable.unique(), variable)
            withheld = self.withheld[self.withheld.variable == column]
            keys = map(normalize_label, withheld.group)
            names = dict(zip(keys, withheld.published_as, strict=True))
            for key in table.columns.intersection(GROUP_COLUMNS):
                cells = {
                    cell: names.get(normalize_label(cell.removeprefix("'")), cell)
                    for cell in rows[key].unique()
                }
                table.loc[rows.index, key] = rows[key].map(cells)
        has_counts = "group" in table and len(table.columns.intersection(COUNT_COLUMNS))
        return _pool_small_groups(table, name in TABLES_BY_REASON) if has_counts else table

    def _normalize_withheld_labels(self) -> set[str]:
        return set(map(normalize_label, self.withheld.group))

    def _redact_parameters(self, table: pd.DataFrame) -> pd.DataFrame:
        """Withhold the corpus settings, such as exclusions, that contain a withheld label."""
        labels = self._normalize_withheld_labels()
        pattern = r"corpora\.[^.]+\.(?:accents|variables\.|labels\..*\.(?:merge|words)\.)"
        for row in table[table.key.str.match(pattern)].itertuples():
            values = re.findall(r'"((?:[^"\\]|\\.)*)"', row.value)
            if labels.intersection(map(normalize_label, values)):
                table.loc[row.Index, "value"] = WITHHELD
            prefix, separator, group = row.key.rpartition(".merge.")
            if separator and normalize_label(group) in labels:
                table.loc[row.Index, "key"] = prefix + separator + WITHHELD
        return table


def _read_cells(path: Path) -> pd.DataFrame:
    """Read every cell as text, so that the numbers are written back unchanged."""
    return pd.read_csv(path, dtype="str", keep_default_na=False)


def _escape_formula(label: str) -> str:
    return f"'{label}" if label.startswith(FORMULA_PREFIXES) else label


def _redact_reason(reason: str, withheld_labels: Collection[str]) -> str:
    """Remove the class counts of a skipped probe, and the withheld labels of an exclusion."""
    reason = re.sub(r" \(found: .*", "", reason, flags=re.DOTALL)
    if match := re.fullmatch(r"(excluded: .*? is (?:not )?)(.*)", reason, flags=re.DOTALL):
        labels = [match[2], *re.split(" or |; ", match[2])]
        if any(normalize_label(label) in withheld_labels for label in labels):
            return match[1] + WITHHELD
    return reason


def _pool_small_groups(table: pd.DataFrame, by_reason: bool) -> pd.DataFrame:
    """Merge the rows of `POOLED_GROUP`: sum their counts, and keep the cells that are equal."""
    pooled = table[table.group == POOLED_GROUP]
    keys = [*table.columns.intersection(KEY_COLUMNS), *["reason"] * by_reason]
    for _, rows in pooled.groupby(keys):
        row = rows.iloc[0].where((rows.nunique() == 1) | (rows.columns == "reason"), "")
        for column in table.columns.intersection(COUNT_COLUMNS):
            counts = pd.to_numeric(rows[column], errors="coerce")
            row[column] = str(int(counts.sum())) if counts.notna().any() else ""
        table.loc[rows.index[0]] = row
    return table.drop(pooled.index[pooled.duplicated(keys)])
