"""The invocation of MFA and the parsing of its output, with a stub executable."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

from phonoprobe.alignment import mfa
from phonoprobe.alignment.corpus_alignment import validate_alignment_requirements
from phonoprobe.alignment.utterance_alignment import ALIGNMENT_FAILURE
from phonoprobe.errors import UserError
from tests.alignment.samples import (
    IPA,
    SETTINGS,
    create_utterances,
    relabel_phones,
    run_alignment,
    write_textgrid,
)

STUB_SCRIPT = """
import json, os, shutil, sys
from pathlib import Path

stub_directory, corpus, output = Path(__file__).parent, Path(sys.argv[2]), Path(sys.argv[5])
state = Path(os.environ["MFA_ROOT_DIR"])
labs = {str(lab.relative_to(corpus)): lab.read_text("utf-8") for lab in corpus.rglob("*.lab")}
call = {"argv": sys.argv, "labs": labs, "state": str(state), "fresh": not state.exists()}
(stub_directory / "call.json").write_text(json.dumps(call))
state.mkdir(exist_ok=True)
for name, text in labs.items():
    if text == "crash":
        sys.exit("NoAlignmentsError")
    if text != "skip me":
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(stub_directory / "grid.TextGrid", (output / name).with_suffix(".TextGrid"))
"""


@pytest.fixture
def mfa_root(tmp_path, monkeypatch):
    """The directory of the stub executable and its models."""
    mfa_root = tmp_path / "m f a"
    for name in ("acoustic/english_us_arpa.zip", "dictionary/english_us_arpa.dict"):
        (mfa_root / "pretrained_models" / name).parent.mkdir(parents=True)
        (mfa_root / "pretrained_models" / name).write_text("the\t0.99\tDH AH0\n")
    (mfa_root / "mfa.py").write_text(STUB_SCRIPT)
    (mfa_root / "mfa").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$0.py" "$@"\n')
    (mfa_root / "mfa").chmod(0o755)
    write_textgrid(mfa_root / "grid.TextGrid")
    monkeypatch.setenv("PHONOPROBE_MFA", str(mfa_root / "mfa"))
    monkeypatch.setenv("MFA_ROOT_DIR", str(mfa_root))
    return mfa_root


def read_last_call(mfa_root):
    return json.loads((mfa_root / "call.json").read_text())


def test_align_batch_records_missing_textgrid_and_offsets_times(mfa_root, tmp_path):
    utterances = create_utterances(
        tmp_path, {"text": "skip me"}, {"text": "this ship is here", "start": 0.25}
    )
    tables = run_alignment(utterances, tmp_path, "mfa")
    assert tables.dropped[["utterance", "words", "reason"]].values.tolist() == [
        ["u9", 2, ALIGNMENT_FAILURE]
    ]
    assert tables.phones.iloc[0].tolist() == ["u8", "DH", "this", 0, 0.35, 0.45]


def test_align_batch_missing_textgrids_exceed_drop_limit(mfa_root, tmp_path):
    utterances = create_utterances(
        tmp_path, {"text": "skip me"}, {"text": "skip me"}, {"text": "this ship"}
    )
    with pytest.raises(UserError, match="2 of 3 utterances"):
        run_alignment(utterances, tmp_path, "mfa", max_share=0.2)


def test_align_batch_uses_new_temporary_state(mfa_root, tmp_path):
    utterances, calls = create_utterances(tmp_path, {"text": "this ship"}), []
    for _ in range(2):
        run_alignment(utterances, tmp_path, "mfa")
        calls.append(read_last_call(mfa_root))
    assert calls[0]["state"] != calls[1]["state"]
    assert all(call["fresh"] and not Path(call["state"]).exists() for call in calls)


def test_align_batch_keeps_user_names_out_of_arguments(mfa_root, tmp_path):
    utterances = create_utterances(tmp_path, {"speaker": "../$(odd)", "utterance": "odd; a/b"})
    tables = run_alignment(utterances.assign(text="Odd `café` & 2"), tmp_path, "mfa")
    assert read_last_call(mfa_root)["labs"] == {"s0/u0.lab": "odd cafe and two"}
    assert not any("odd" in argument for argument in read_last_call(mfa_root)["argv"])
    assert set(tables.phones.utterance) == {"odd; a/b"}


def test_run_mfa_reports_output_on_failure(mfa_root, tmp_path):
    with pytest.raises(UserError, match="NoAlignmentsError"):
        run_alignment(create_utterances(tmp_path, {"text": "crash"}), tmp_path, "mfa")


def test_detect_dictionary_phone_set_determines_corpus_phone_set(mfa_root, tmp_path):
    (mfa_root / "pretrained_models/dictionary/english_us_arpa.dict").write_text(
        "the\tð ə\n", "utf-8"
    )
    ipa = write_textgrid(mfa_root / "grid.TextGrid", {"phones": relabel_phones(IPA)})
    utterances = create_utterances(tmp_path, {"text": "this ship"}, {"textgrid": ipa})
    assert list(run_alignment(utterances, tmp_path, "mfa").phones.phone) == IPA * 2
    utterances.loc[1, "textgrid"] = write_textgrid(tmp_path / "a.TextGrid")
    with pytest.raises(UserError, match="is in ARPAbet, but mfa would write IPA"):
        run_alignment(utterances, tmp_path, "mfa")


def test_find_executable_searches_path(mfa_root, tmp_path, monkeypatch):
    utterances = create_utterances(tmp_path, {"text": "this ship"})
    monkeypatch.delenv("PHONOPROBE_MFA")
    monkeypatch.setenv("PATH", str(mfa_root))
    assert validate_alignment_requirements(utterances, "mfa", SETTINGS) == []


def test_validate_requirements_lists_missing_only_if_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("PHONOPROBE_MFA", str(tmp_path / "mfa"))
    monkeypatch.setenv("MFA_ROOT_DIR", str(tmp_path))
    utterances = create_utterances(tmp_path, {"text": "this ship"})
    executable, acoustic, dictionary = validate_alignment_requirements(utterances, "mfa", SETTINGS)
    assert "environment-mfa.yml" in executable
    assert "mfa model download acoustic english_us_arpa" in acoustic
    assert "mfa model download dictionary english_us_arpa" in dictionary
    with pytest.raises(UserError, match=r"environment-mfa\.yml"):
        run_alignment(utterances, tmp_path, "mfa")
    prealigned = utterances.assign(textgrid=write_textgrid(tmp_path / "a.TextGrid"))
    assert len(run_alignment(prealigned, tmp_path, "mfa").phones) == 6


def test_split_into_batches_keeps_speakers_whole():
    utterances = pd.DataFrame(
        {"speaker": list("abcabc"), "start": 0.0, "end": 0.4 * mfa.BATCH_SECONDS}
    )
    assert ["".join(batch.speaker) for batch in mfa.split_into_batches(utterances)] == [
        "aa",
        "bb",
        "cc",
    ]
