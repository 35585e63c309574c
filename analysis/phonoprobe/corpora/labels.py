"""Normalization of speaker labels, and the rules that map them to groups."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import pandas as pd
from pydantic import Field

from phonoprobe.config.params import Settings

# Normalized column names that denote the same attribute.
COLUMN_SYNONYMS = {
    "gender": ("gender", "sex", "speakergender", "speakersex"),
    "age": ("age", "age(years)", "ageyears", "ageinyears", "age(yrs)", "speakerage"),
    "first_language": ("firstlanguage", "nativelanguage", "l1", "mothertongue", "accent"),
}
GENDERS = {
    **dict.fromkeys(("f", "female", "woman", "girl", "femalefeminine"), "female"),
    **dict.fromkeys(("m", "male", "man", "boy", "malemasculine"), "male"),
}
NULL_LABELS = ("", "n/a", "#n/a", "?", "-")
# Null only as a gender or an age: elsewhere, "NA" can be North America and "none" no impairment.
AMBIGUOUS_NULLS = ("na", "nan", "null", "none", "unknown", "donotwishtosay", "prefernottosay")

MAX_AGE = 120
AGE_GROUPS = ("child", "adult", "older")  # the default bins, which may occur among numbers
AGE_PATTERN = re.compile(
    r"""(?:aged?:?\s*|~\s*)?
    (?:(?P<years>[-+]?\d+(?:[.,]\d+)?) [\s-]* (?:y|yrs?|years?|yo|y/o|y\.o)?\.?)??
    (?:(?:^|[;,\s]+|(?<=[a-z])) (?P<months>\d+) [\s-]* (?:m|mos?|months?)\.?
      |;(?P<childes_months>\d\d?)(?:\.\d*)?)?
    (?:[\s-]*old|\ of\ age)?""",
    re.VERBOSE,
)


class RelabelRule(Settings):
    """An entry of a corpus's `labels` in params.yaml, which maps one column's values to groups."""

    bins: dict[str, float] = Field(default={})  # group -> inclusive lower bound
    merge: dict[str, list[str]] = Field(default={})  # group -> member values
    words: dict[str, list[str]] = Field(default={})  # group -> phrases to find in free text
    column: str | None = None  # the input column, if it differs from the output column


def normalize_label(label: str) -> str:
    """Case-fold `label`, and remove a final period and separators that are not between digits."""
    label = unicodedata.normalize("NFKC", label).strip().casefold().removesuffix(".")
    label = re.sub(r"\s*[-–]\s*", "-", label)
    return re.sub(r"(?<=\D)[\s_-]+|[\s_-]+(?=\D)", "", label)


def find_column(columns: Iterable[str], name: str) -> str | None:
    """Return the column that equals `name` after normalization, or else its first synonym."""
    columns_by_key = {normalize_label(column): column for column in columns}
    key = normalize_label(name)
    synonyms = next((keys for keys in COLUMN_SYNONYMS.values() if key in keys), ())
    return next((columns_by_key[key] for key in (key, *synonyms) if key in columns_by_key), None)


def normalize_labels(column: pd.Series) -> pd.Series:
    """Replace each label with the first spelling of its normalized form, or with null."""
    labels, name = column.astype("str").str.strip(), normalize_label(str(column.name))
    spellings: dict[str, str | None] = dict.fromkeys(NULL_LABELS)
    if name in COLUMN_SYNONYMS["gender"]:
        spellings |= dict.fromkeys(AMBIGUOUS_NULLS) | GENDERS
    elif name in COLUMN_SYNONYMS["age"]:
        spellings |= dict.fromkeys(AMBIGUOUS_NULLS)
        ages = {label: parse_age(label) for label in labels.dropna().unique()}
        labels = labels.map(
            {text: text if age is None else f"{age:g}" for text, age in ages.items()}
        )
    distinct = labels.dropna().unique()
    mapping = {label: spellings.setdefault(normalize_label(label), label) for label in distinct}
    return labels.map(mapping).astype("str")


def parse_age(label: str) -> float | None:
    """Return the years in a label such as "34", "34 years", "18 months" or "6;3", or None."""
    text = unicodedata.normalize("NFKC", label).casefold().replace("−", "-").lstrip("'")
    if not (match := AGE_PATTERN.fullmatch(text)) or not any(match.groups()):
        return None
    months = int(match["months"] or match["childes_months"] or 0)
    return float((match["years"] or "0").replace(",", ".")) + months / 12


def find_invalid_ages(labels: pd.Series) -> pd.Series:
    """Return which normalized `labels` are impossible ages, or text in a column of numbers."""
    ages = pd.to_numeric(labels, errors="coerce")
    is_text = ages.isna() & ~labels.str.casefold().isin(AGE_GROUPS)
    return (ages <= 0) | (ages > MAX_AGE) | (is_text & (ages.notna().mean() > 0.5))


def relabel_speakers(speakers: pd.DataFrame, rules: Mapping[str, RelabelRule]) -> pd.DataFrame:
    """Return a copy of `speakers` with `rules` applied. Unbinned, unmerged values are kept."""
    speakers = speakers.copy()
    for name, rule in rules.items():
        if (column := find_column(speakers.columns, rule.column or name)) is None:
            continue
        labels = speakers[column].astype("str")
        if rule.words:
            labels = _match_phrases(labels, rule.words)
        numbers = pd.to_numeric(labels.str.replace(",", "."), errors="coerce")
        for group, lower_bound in sorted(rule.bins.items(), key=lambda item: item[1]):
            labels = labels.mask(numbers >= lower_bound, group)
        groups = {normalize_label(value): key for key in rule.merge for value in rule.merge[key]}
        distinct = labels.dropna().unique()
        mapping = {label: groups.get(normalize_label(label), label) for label in distinct}
        speakers[name if rule.column else column] = labels.map(mapping)
    return speakers.astype("str")


def _match_phrases(labels: pd.Series, phrases: Mapping[str, list[str]]) -> pd.Series:
    """Map each label to the group whose phrase it contains, or to null if none or several do."""
    patterns = {group: list(map(_delimit_words, phrases[group])) for group in phrases}
    mapping = {}
    for label in labels.dropna().unique():
        text = _delimit_words(label)
        matches = [group for group in patterns if any(phrase in text for phrase in patterns[group])]
        mapping[label] = matches[0] if len(matches) == 1 else None
    return labels.map(mapping).astype("str")


def _delimit_words(text: str) -> str:
    """Put a space around each case-folded word, so that a substring test matches whole words."""
    return " ".join(["", *re.findall(r"\w+", text.casefold()), ""])
