import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from phonoprobe.alignment.textgrid_import import validate_textgrids
from phonoprobe.errors import UserError
from tests.alignment.samples import (
    IPA,
    PHONES,
    WORDS,
    create_utterances,
    relabel_phones,
    run_alignment,
    write_textgrid,
)

CMU_LABELS = ["DH", "IH", "S", "SH", "IH", "P"]
ENCODINGS = {
    "utf-8": lambda text: text.encode(),
    "utf-8 with BOM": lambda text: text.encode("utf-8-sig"),
    "utf-16 little-endian": lambda text: f"\ufeff{text}".encode("utf-16-le"),
    "utf-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16 and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": lambda text: text.rstrip().encode(),
    "minus zero": lambda text: text.replace("xmin = 0 ", "xmin = -0 ").encode(),
}


def import_tiers(directory, tiers, **row):
    grid = write_textgrid(directory / "é grid.TextGrid", tiers)
    return run_alignment(create_utterances(directory, {"textgrid": grid, **row}), directory)


@pytest.mark.parametrize("file_format", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_import_reads_every_encoding_and_format(tmp_path, file_format, encoding):
    grid = tmp_path / "a.TextGrid"
    write_textgrid(grid, {"words": WORDS, "phones": relabel_phones(IPA)}, file_format)
    grid.write_bytes(ENCODINGS[encoding](grid.read_text("utf-8")))
    phones = run_alignment(create_utterances(tmp_path, {"textgrid": str(grid)}), tmp_path).phones
    assert list(zip(phones.start, phones.end, phones.phone, strict=True)) == relabel_phones(IPA)
    assert list(phones.word) == ["this"] * 3 + ["ship"] * 3
    assert list(phones.word_index) == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "names", [("Words", "PHONES"), ("Speaker - word", "Speaker - phone"), ("word", "phoneme")]
)
def test_import_recognizes_tier_names(tmp_path, names):
    note = [(0.1, 0.9, 'a "note"\n1\tx\t2')]
    phones = import_tiers(tmp_path, {"utt": note, names[1]: PHONES, names[0]: WORDS}).phones
    assert list(phones.phone) == CMU_LABELS
    assert set(phones.word) == {"this", "ship"}


def test_import_selects_tiers_by_speaker(tmp_path):
    tiers = {
        "Ann - words": WORDS[:1], "Ann - phones": PHONES[:3],
        "Bo - 2 - words": WORDS[1:], "Bo - 2 - phones": PHONES[3:],
    }  # fmt: skip
    assert list(import_tiers(tmp_path, tiers, speaker="ann").phones.phone) == CMU_LABELS[:3]
    assert set(import_tiers(tmp_path, tiers, speaker="Bo - 2").phones.word) == {"ship"}
    with pytest.raises(UserError, match=r"'cy - phones'.*'Ann - phones'"):
        import_tiers(tmp_path, tiers, speaker="cy")


@pytest.mark.parametrize(
    ("labels", "phones"),
    [
        (["dh", "ax", "s", "sh", "ih1", "pau"], ["DH", "AH", "S", "SH", "IH"]),
        (
            ["DH,D,s", " IH1 ", "S, sil, d", "SH,err,s", "IH1,IY*,s", "sil,AH,a"],
            CMU_LABELS[:2] + CMU_LABELS[3:5],
        ),
        (["DH", "IH1", "sp", "SH", "IH2", "SIL"], ["DH", "IH", "SH", "IH"]),
        (["c\u0327", "ɡ", "t̪", "aw", "ɾ̃", "spn"], ["ç", "ɡ", "t̪", "aw", "ɾ̃"]),
        (["D", "I", "s", "S", "I", "p"], ["D", "I", "s", "S", "I", "p"]),
    ],
)
def test_import_normalizes_labels(tmp_path, labels, phones):
    tables = import_tiers(tmp_path, {"words": WORDS, "phones": relabel_phones(labels)})
    assert list(tables.phones.phone) == phones


@pytest.mark.parametrize(("other", "expected"), [(IPA, ["n", "ow"]), (CMU_LABELS, ["N", "OW"])])
def test_import_resolves_ambiguous_labels_from_corpus(tmp_path, other, expected):
    ambiguous = write_textgrid(
        tmp_path / "a.TextGrid", {"phones": [(0.1, 0.2, "n"), (0.2, 0.3, "ow")]}
    )
    unambiguous = write_textgrid(tmp_path / "b.TextGrid", {"phones": relabel_phones(other)})
    utterances = create_utterances(tmp_path, {"textgrid": ambiguous}, {"textgrid": unambiguous})
    assert list(run_alignment(utterances, tmp_path).phones.phone[:2]) == expected


def test_import_drops_word_labelled_spn(tmp_path):
    words = [(0.1, 0.5, "Zorblatt"), (0.5, 0.6, "<eps>"), (0.6, 0.9, "noise")]
    phones = [(0.1, 0.5, "spn"), (0.5, 0.6, "sil"), *PHONES[3:], (0.9, 1.0, "spn")]
    tables = import_tiers(tmp_path, {"words": words, "phones": phones}, speaker="bo")
    assert tables.phones[["word", "word_index"]].values.tolist() == [["noise", 1]] * 3
    dropped = tables.dropped[["speaker", "word", "words", "reason"]]
    assert dropped.values.tolist() == [["bo", "zorblatt", 1, "unknown word"]]


def test_import_infers_words_from_pauses(tmp_path):
    tables = import_tiers(tmp_path, {"phones": [*PHONES[:3], (0.5, 0.55, "spn"), *PHONES[3:]]})
    assert list(tables.phones.word_index) == [0, 0, 0, 2, 2, 2]
    assert set(tables.phones.word) == {""}
    assert list(tables.dropped.word) == ["<unk>"]


def test_import_extracts_each_utterance_span(tmp_path):
    grid = write_textgrid(tmp_path / "a.TextGrid")
    utterances = create_utterances(
        tmp_path, {"textgrid": grid, "start": 0.62}, {"textgrid": grid, "end": 0.55}
    )
    phones = run_alignment(utterances, tmp_path).phones
    assert list(phones.phone) == CMU_LABELS[3:] + CMU_LABELS[:3]
    assert set(phones.word_index) == {0}
    assert phones.start[0] == 0.62


def test_import_clips_small_overrun(tmp_path):
    phones = [*PHONES[:5], (0.8, 1.1, "P"), (1.1, 1.3, "S"), (1.3, 9.0, "sp")]
    actual = import_tiers(tmp_path, {"phones": phones}).phones
    assert (list(actual.phone), actual.end.max()) == (CMU_LABELS, 1.0)


def test_import_records_empty_textgrid_as_dropped(tmp_path):
    empty = write_textgrid(tmp_path / "a.TextGrid", {"words": [], "phones": []})
    full = write_textgrid(tmp_path / "b.TextGrid")
    utterances = create_utterances(
        tmp_path, {"textgrid": empty, "text": "this ship"}, {"textgrid": full}
    )
    assert run_alignment(utterances, tmp_path).dropped[["word", "words"]].values.tolist() == [
        ["", 2]
    ]


def test_validate_textgrids_lists_every_error_by_row(tmp_path):
    paths = [tmp_path / f"{index}.TextGrid" for index in range(8)]
    text = Path(write_textgrid(paths[0], file_format="short_textgrid")).read_text()
    paths[1].write_text(text[:-30])
    paths[2].write_bytes(text.encode("utf-16-le"))
    write_textgrid(paths[3], {"ORT": WORDS, "notes": WORDS})
    write_textgrid(paths[4], {"phones": [(0.1, 7.0, "AA1")]})
    paths[6].write_bytes(b"")
    write_textgrid(paths[7], {"phones": relabel_phones(IPA)})
    utterances = create_utterances(tmp_path, *({"textgrid": str(path)} for path in paths))
    causes = [
        "Praat can read", "Praat can read", "'ORT', 'notes'", "up to 7.0 s", "not found",
        "is empty", "one phone set",
    ]  # fmt: skip
    errors = validate_textgrids(utterances)
    for index, (error, cause) in enumerate(zip(errors, causes, strict=True), 1):
        assert error.startswith(f"table.csv, row {index + 2}: {paths[index]}")
        assert cause in error
    with pytest.raises(UserError) as raised:
        run_alignment(utterances, tmp_path)
    assert all(error in str(raised.value) for error in errors)


def test_import_reads_mfa_output(tmp_path, real_corpora):
    grid = str(real_corpora / "aligned-samples" / "english_mfa-long.TextGrid")
    utterances = create_utterances(tmp_path, {"textgrid": grid, "text": "montreal forced aligner"})
    phones = run_alignment(utterances, tmp_path).phones
    assert list(phones.phone[:4]) == ["m", "ɑ", "n", "tʲ"]
    assert list(pd.unique(phones.word)) == ["montreal", "forced", "aligner"]


def test_corpus_alignment_does_not_import_torch_or_encoders():
    code = (
        "import sys, phonoprobe.alignment.corpus_alignment;"
        "print(*{'torch', 'transformers', 'phonoprobe.encoders'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
