"""Tests of label normalization and relabeling rules."""

import pandas as pd
import pytest

from phonoprobe.corpora.labels import RelabelRule, find_column, relabel_speakers
from phonoprobe.corpora.reader_registry import read_manifest
from tests.corpora.fixtures import write_lines


def apply_rule(values, name="age", **rule):
    column = rule.get("column", name)
    table = relabel_speakers(
        pd.DataFrame({column: values}, dtype="str"), {name: RelabelRule(**rule)}
    )
    return table[name].fillna("?").tolist()


def test_relabel_bins_include_lower_bound():
    ages = ["16,5", "17", "54.9", "55", "teens", None]
    groups = apply_rule(ages, bins={"older": 55, "child": 0, "adult": 17})
    assert groups == ["child", "adult", "adult", "older", "teens", "?"]


def test_relabel_merge_ignores_separators_except_between_digits():
    merge = {"a": ["African American", "9-16"]}
    assert apply_rule(["african_american", "9 - 16", "916"], merge=merge) == ["a", "a", "916"]


def test_relabel_words_requires_exactly_one_match():
    words = {"hindi": ["india"], "english": ["united states english"]}
    accents = ["India and South Asia (India, Pakistan)", "Indiana", "United States English,India"]
    groups = apply_rule([*accents, None], "first_language", column="accent", words=words)
    assert groups == ["hindi", "?", "?", "?"]


def test_relabel_accepts_all_null_column():
    assert apply_rule([None], bins={"child": 0}, words={"a": ["b"]}) == ["?"]


def test_find_column_matches_synonyms():
    assert find_column(["accent", "native language"], "first_language") == "native language"
    assert find_column(["Sex"], "gender") == "Sex"
    assert find_column(["sex"], "age") is None


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        *[(text, "34") for text in ("34 years", "34y", "34 Years old", "aged 34", "034", "34,0")],
        *[(text, "6.5") for text in ("6;6", "6 years 6 months", "78 months", "6y6m", "6,5")],
        *[(text, "?") for text in ("0", "-1", "−1", "999", "1985", "1985-03-01", "thirtyish")],
        ("adult", "adult"),
    ],
)
def test_read_manifest_normalizes_or_reports_age(label, expected, tmp_path, caplog):
    rows = ["audio\tspeaker\tAge (years)", f"a\ta\t{label}", "b\tb\t20", "c\tc\t99"]
    write_lines(tmp_path / "t.tsv", rows)
    speakers = read_manifest(tmp_path).speakers
    assert speakers[find_column(speakers, "age")].fillna("?").tolist() == [expected, "20", "99"]
    assert ("t.tsv, row 2: " in caplog.text) == (expected == "?")


def test_read_manifest_keeps_age_ranges(tmp_path):
    write_lines(tmp_path / "t.csv", ["audio,speaker,age", "a,a,20-29", "b,b,30s", "c,c,60+"])
    assert read_manifest(tmp_path).speakers.age.tolist() == ["20-29", "30s", "60+"]
