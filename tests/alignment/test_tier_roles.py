"""The choice of a TextGrid's tiers, and the labels in them that are not phones."""

import pytest
import soundfile
from typer.testing import CliRunner

from phonoprobe import align_corpus, read_corpus
from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.cli.app import app
from phonoprobe.io.textgrid import find_utterances, has_phone_tier, read_tiers_or_empty
from tests.alignment.samples import (
    IPA,
    PHONES,
    WORDS,
    create_utterances,
    relabel_phones,
    run_alignment,
    synthesize_text,
    write_textgrid,
)

SAMPA = ["D", "I", "s", "tS", "{", "i:"]


def import_tiers(directory, tiers, **row):
    grid = write_textgrid(directory / "a.TextGrid", tiers)
    return run_alignment(create_utterances(directory, {"textgrid": grid, **row}), directory)


def read_written_tiers(directory, tiers, tier_names=None):
    write_textgrid(directory / "a.TextGrid", tiers)
    return read_tiers_or_empty(directory / "a.TextGrid", tier_names)


def write_recording(directory, tiers):
    (directory / "ann").mkdir()
    soundfile.write(directory / "ann/1.wav", synthesize_text("this ship")[0], SAMPLE_RATE)
    write_textgrid(directory / "ann/1.TextGrid", tiers)


def test_import_reads_webmaus_tiers_and_names_unused_ones(tmp_path, caplog):
    phones = [(0, 0.1, "<p:>"), *relabel_phones(SAMPA), (0.9, 1.0, "<usb>")]
    canonical = [(0.1, 0.5, "D I s"), (0.6, 0.9, "S I p")]
    tables = import_tiers(tmp_path, {"ORT-MAU": WORDS, "KAN-MAU": canonical, "MAU": phones})
    assert list(tables.phones.phone) == SAMPA
    assert list(tables.phones.word) == ["this"] * 3 + ["ship"] * 3
    assert "'KAN-MAU'" in caplog.text


@pytest.mark.parametrize(
    "names",
    [("words", "Narrow"), ("WRD", "PHN"), ("ann_words", "ann_phones"), ("word@A", "phone@A")],
)
@pytest.mark.parametrize("labels", [IPA, SAMPA, ["DH", "IH", "S", "SH", "IH", "P"]])
def test_import_finds_phone_tier_under_other_name(tmp_path, names, labels):
    tiers = {names[0]: WORDS, "cv": relabel_phones("CVCCVC"), names[1]: relabel_phones(labels)}
    assert has_phone_tier(read_written_tiers(tmp_path, tiers))
    phones = import_tiers(tmp_path, tiers).phones
    assert (list(phones.phone), set(phones.word)) == (labels, {"this", "ship"})


@pytest.mark.parametrize("labels", ["so it is not a ship", "我 们 去 学 校 吧", "1 0 2 1 0 0"])
def test_has_phone_tier_rejects_short_words_and_numbers(tmp_path, labels):
    assert not has_phone_tier(read_written_tiers(tmp_path, {"ann": relabel_phones(labels.split())}))


def test_tier_option_selects_among_several_phone_tiers(tmp_path):
    write_recording(tmp_path, {"ortho": WORDS, "Broad": PHONES, "Narrow": relabel_phones(IPA)})

    def inspect_with_tier(*options):
        return CliRunner().invoke(app, ["inspect", str(tmp_path), *options]).exception

    assert "'Broad', 'Narrow'. Name the tier with --tier" in str(inspect_with_tier())
    assert "no tier 'Narow'" in str(inspect_with_tier("--tier", "phones=Narow"))
    assert "ROLE=NAME" in str(inspect_with_tier("--tier", "Narrow"))
    assert inspect_with_tier("--tier", "phones=Narrow") is None
    phones = align_corpus(read_corpus(tmp_path, tiers={"phones": "narrow", "words": "ortho"}))
    assert (list(phones.phone), set(phones.word)) == (IPA, {"this", "ship"})


def test_read_corpus_keeps_times_of_word_tier_and_names_unused_tier(tmp_path, caplog):
    write_recording(tmp_path, {"words": WORDS, "gloss": [(0.1, 0.9, "dieses Schiff")]})
    rows = read_corpus(tmp_path).utterances[["speaker", "start", "end", "text"]]
    assert rows.values.tolist() == [["ann", 0.1, 0.9, "this ship"]]
    assert "'gloss'" in caplog.text


def test_import_omits_timit_closures_without_splitting_words(tmp_path):
    phones = import_tiers(
        tmp_path, {"phones": relabel_phones(["bcl", "b", "kcl", "dcl", "d", "ax-h"])}
    ).phones
    assert list(phones.phone) == ["B", "D", "AH"]
    assert list(phones.word_index) == [0, 1, 1]


@pytest.mark.parametrize("label", ["(laughs)", "{LG}", "[noise]", "VOCNOISE", "#", "...", "SIL_S"])
def test_import_omits_annotation_among_ipa_phones(tmp_path, label):
    phones = import_tiers(tmp_path, {"phones": relabel_phones([label, *IPA[1:]])}).phones
    assert list(phones.phone) == IPA[1:]


def test_import_omits_phones_of_annotation(tmp_path):
    tables = import_tiers(tmp_path, {"words": [(0.1, 0.5, "(laughs)"), WORDS[1]], "phones": PHONES})
    assert (set(tables.phones.word), list(tables.dropped.word)) == ({"ship"}, ["(laughs)"])


def test_import_reads_timit_label_files(tmp_path):
    (tmp_path / "SA1.PHN").write_text("0 1600 h#\n1600 3200 sh\n3200 8000 iy\n8000 16000 h#\n")
    (tmp_path / "SA1.WRD").write_text("1600 8000 she\n")
    utterances = create_utterances(tmp_path, {"textgrid": str(tmp_path / "SA1.PHN")})
    phones = run_alignment(utterances, tmp_path).phones[["phone", "word", "start", "end"]]
    assert phones.values.tolist() == [["SH", "she", 0.1, 0.2], ["IY", "she", 0.2, 0.5]]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([(1, 2, "so it is"), (2, 4, "a ship")], [(1, 2, "so it is"), (2, 4, "a ship")]),
        ([(1, 2, "a"), (2, 3, "sp"), (3, 4, "b"), (9, 10, "c")], [(1, 4, "a b"), (9, 10, "c")]),
    ],
)
def test_find_utterances_keeps_times_of_word_tier(tmp_path, words, expected):
    assert find_utterances(read_written_tiers(tmp_path, {"words": words})) == {
        "utterances": expected
    }


def test_find_utterances_reads_only_named_tier(tmp_path):
    tiers = {"English": [(0, 1, "a ship")], "Translation": [(0, 1, "ein Schiff")]}
    actual = find_utterances(read_written_tiers(tmp_path, tiers, {"utterances": "english"}))
    assert actual == {"utterances": tiers["English"]}
