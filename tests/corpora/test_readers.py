"""Tests of layout detection and of each corpus reader."""

import json
import shutil
from pathlib import Path

import pytest

from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.corpora.reader_registry import READERS, detect_layout, load_corpus, read_manifest
from phonoprobe.errors import UserError
from tests.corpora.fixtures import (
    LAYOUT_WRITERS,
    create_tone_clips,
    synthesize_tone,
    write_audio,
    write_corpus,
    write_lines,
    write_textgrid,
)

DROP_LIMIT = DropLimitSettings(max_share=0.2)


def get_labels(manifest, column):
    return manifest.speakers.set_index("speaker")[column].dropna().to_dict()


def test_registry_has_a_writer_for_every_reader():
    assert set(READERS) <= set(LAYOUT_WRITERS)


@pytest.mark.parametrize("layout", LAYOUT_WRITERS)
def test_load_corpus_keeps_relative_paths_through_symlink(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("raw é").symlink_to(write_corpus(layout, tmp_path / "target", create_tone_clips(4, 2)))
    manifest = load_corpus(Path("raw é"), DROP_LIMIT)
    rows = manifest.utterances

    assert detect_layout(Path("raw é"))[0] == layout.replace("cambridge", "table")
    assert manifest.dropped.empty
    assert rows.audio.str.startswith("raw é/").all()
    assert rows.groupby("speaker").text.agg(" ".join).str.lower().tolist() == ["see tea"] * 4
    is_concatenated = layout == "speech-accent-archive"
    assert (rows.end - rows.start).tolist() == pytest.approx(
        [1.4] * 4 if is_concatenated else [0.5] * 8
    )
    is_aligned = layout in ("l2-arctic", "allsstar", "table", "cambridge", "folder")
    assert ((rows.textgrid != "") == is_aligned).all()
    if layout != "speak-and-improve":
        assert manifest.speakers.gender.value_counts().to_dict() == {"female": 2, "male": 2}
    manifest.save(tmp_path / "saved")
    assert Manifest.load(tmp_path / "saved").utterances.equals(rows)


@pytest.mark.parametrize("layout", LAYOUT_WRITERS)
def test_read_manifest_ignores_nesting_and_macos_metadata(layout, tmp_path):
    root = detect_layout(
        write_corpus(layout, tmp_path / "download" / "inner", create_tone_clips(2, 1))
    )[1]
    if layout in ("common-voice", "folder"):  # already nested; has no marker file
        tmp_path = tmp_path / "download" / "inner"
    else:
        tmp_path = tmp_path / "download"
    expected = read_manifest(root).utterances
    for path in list(tmp_path.rglob("*.*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7\xff")
    write_lines(tmp_path / "__MACOSX" / "a.wav", ["metadata"])
    columns = ["utterance", "speaker", "audio", "text"]
    assert read_manifest(tmp_path).utterances[columns].equals(expected[columns])


def test_detect_layout_rejects_several_corpora(tmp_path):
    for layout in ("sonos", "table"):
        write_corpus(layout, tmp_path / layout, create_tone_clips(1, 1))
    with pytest.raises(UserError, match=r"(?s)several corpora.*\(sonos\).*\(table\)"):
        detect_layout(tmp_path)


def test_detect_layout_rejects_missing_or_unknown_corpus(tmp_path):
    with pytest.raises(UserError, match="no corpus at"):
        detect_layout(tmp_path / "absent")
    with pytest.raises(UserError, match="no known layout"):
        detect_layout(tmp_path)


def test_read_manifest_reports_table_with_wrong_headers(tmp_path):
    write_audio(tmp_path / "a.wav", synthesize_tone())
    write_lines(tmp_path / "list.csv", ["clip,speaker,text", "a.wav,1,see"])
    with pytest.raises(UserError, match="no column audio"):
        read_manifest(tmp_path)


def test_sonos_reads_labels_and_rejects_corrupt_metadata(tmp_path):
    manifest = read_manifest(write_corpus("sonos", tmp_path, create_tone_clips(14, 1)))
    assert get_labels(manifest, "dialect")["21000"] == "Mid-Atlantic"
    assert get_labels(manifest, "age")["21004"] == "9-16"
    assert set(get_labels(manifest, "ethnicity")) == {"21010", "21011", "21012", "21013"}
    (tmp_path / "metadata/dev_metadata.json").write_text(json.dumps({"audio_x": {}}))
    with pytest.raises(UserError, match=r"dev_metadata.json differs from the released format"):
        read_manifest(tmp_path)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "client_id path sentence up_votes down_votes age gender accent",
            "{speaker}|{name}|{text}|2|0|{age}|male|indian",
        ),
        (
            "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender"
            " accents variant locale segment",
            "{speaker}|{name}.mp3|f0|{text}||2|0|{age}|male_masculine"
            "|India and South Asia (India, Pakistan, Sri Lanka)||en|",
        ),
    ],
)
def test_common_voice_reads_old_and_new_columns(header, row, tmp_path):
    clips = [
        ("a", "x1", '"An open quote', "twenties"),
        ("a", "x2", 'and a closing one"', "thirties"),
        ("b", "x3", "null", "fourties"),
        ("b", "x4", "See", ""),
    ]
    rows = [
        row.format(speaker=speaker, name=name, text=text, age=age).replace("|", "\t")
        for speaker, name, text, age in clips
    ]
    for language in ("de", "en"):
        write_lines(tmp_path / language / "validated.tsv", [header.replace(" ", "\t"), *rows])
        (tmp_path / language / "clips").mkdir()
    manifest = read_manifest(tmp_path)
    assert manifest.utterances.text.tolist() == [text for _, _, text, _ in clips]
    assert manifest.utterances.audio[0] == f"{tmp_path}/en/clips/x1.mp3"
    assert get_labels(manifest, "age") == {"b": "fourties"}
    assert get_labels(manifest, "gender") == {"a": "male", "b": "male"}
    assert get_labels(manifest, "accent")["a"].startswith("India and South Asia")


def test_l2_arctic_has_two_speakers_per_gender_and_language(tmp_path):
    manifest = read_manifest(write_corpus("l2-arctic", tmp_path, create_tone_clips(24, 1)))
    assert manifest.speakers.value_counts(["first_language", "gender"]).tolist() == [2] * 12
    assert get_labels(manifest, "first_language")["TXHC"] == "chinese"
    assert get_labels(manifest, "gender")["TLV"] == "male"


def test_cmu_arctic_reads_speaker_from_working_directory(tmp_path, monkeypatch):
    write_corpus("cmu-arctic", tmp_path, create_tone_clips(1, 2))
    monkeypatch.chdir(tmp_path / "cmu_us_slt_arctic")
    assert get_labels(read_manifest(Path()), "accent") == {"slt": "us"}


def test_accent_archive_excludes_synthesized_speech(tmp_path):
    write_corpus("speech-accent-archive", tmp_path, create_tone_clips(1, 1))
    with (tmp_path / "speakers_all.csv").open("a") as table:
        table.write("0,0,,synthesized1,synthesized,male,7,,FALSE,,,\n")
        table.write("15.5,9,,sa'a1,sa'a,famale,8,,FALSE,,,\n")
    for name in ("synthesized1", "sa'a1"):
        write_audio(tmp_path / "recordings" / f"{name}.wav", synthesize_tone())
    assert get_labels(read_manifest(tmp_path), "gender") == {
        "english1": "female",
        "sa'a1": "female",
    }


def test_allsstar_does_not_split_recording_without_textgrid(tmp_path):
    write_audio(tmp_path / "ALL_073_M_CCT_ENG_QNA.WAV", synthesize_tone())
    manifest = read_manifest(tmp_path)
    assert manifest.utterances[["speaker", "text"]].to_numpy().tolist() == [["073", ""]]
    assert get_labels(manifest, "first_language") == {"073": "cantonese"}


def test_speak_and_improve_removes_markup(tmp_path):
    clips = create_tone_clips(1, 1)
    clips[0].text = "i (%hesitation%) (wor-) work"
    manifest = read_manifest(write_corpus("speak-and-improve", tmp_path, clips))
    assert manifest.utterances.text.tolist() == ["i uh wor- work"]


@pytest.fixture
def kaldi_directory(tmp_path):
    data = tmp_path / "data" / "train"
    write_audio(tmp_path / "audio" / "a talk.wav", synthesize_tone(3))
    write_lines(data / "wav.scp", ["talk audio/a talk.wav"])
    write_lines(data / "segments", ["u1 talk 0.5 1.25", "", "u2 talk 2 -1"])
    write_lines(data / "utt2spk", ["u1 007", "u2 7"])
    write_lines(data / "text", ["u1 SEE IT", "u2"])
    write_lines(data / "spk2gender", ["007 f", "7 m"])
    return data


def test_kaldi_reads_segments(kaldi_directory):
    manifest = load_corpus(kaldi_directory, DROP_LIMIT)
    assert manifest.utterances[["speaker", "start", "end", "text"]].to_numpy().tolist() == [
        ["007", 0.5, 1.25, "SEE IT"],
        ["7", 2.0, 3.0, ""],
    ]
    assert get_labels(manifest, "gender") == {"007": "female", "7": "male"}


def test_kaldi_reports_all_errors_and_runs_no_command(kaldi_directory, tmp_path):
    write_lines(kaldi_directory / "wav.scp", [f"talk touch {tmp_path}/ran |"])
    write_lines(kaldi_directory / "segments", ["u1 other 0 1"])
    write_lines(kaldi_directory / "spk2gender", ["007 f", "007 m"])
    with pytest.raises(UserError) as error:
        read_manifest(kaldi_directory)
    for location in ("wav.scp, line 1: commands", "segments, line 1", "spk2gender, line 2"):
        assert location in str(error.value)
    assert not (tmp_path / "ran").exists()


def test_directory_reads_speakers_and_transcripts(tmp_path, caplog):
    for name in ("ann/wav/1", "ann/chapter/2", "bob/wav/1"):
        write_audio(tmp_path / f"{name}.wav", synthesize_tone())
    (tmp_path / "ann/wav/1.LAB").write_text("café\r\nau lait", "utf-16")
    write_textgrid(
        tmp_path / "bob/wav/1.textgrid", 0.5, {"words": [(0, 0.4, "I")], "phones": [(0, 0.4, "AY")]}
    )
    write_lines(tmp_path / "Speakers.csv", ["Speaker;Sex", "Ann;F"])
    (tmp_path / "bob" / "loop").symlink_to(tmp_path)
    manifest = read_manifest(tmp_path)
    assert manifest.utterances[["speaker", "text"]].to_numpy().tolist() == [
        ["Ann", ""],
        ["Ann", "café au lait"],
        ["bob", "I"],
    ]
    assert get_labels(manifest, "sex") == {"Ann": "female"}
    assert "lacks:\n  - bob" in caplog.text
    write_lines(tmp_path / "Speakers.csv", ["speaker,sex", "ann,f", "ann,m", ",f"])
    with pytest.raises(UserError, match=r"(?s)row 2.*row 3.*row 4: no speaker"):
        read_manifest(tmp_path)


def test_directory_reads_textgrid_without_phones_as_transcript(tmp_path):
    write_audio(tmp_path / "talk.wav", synthesize_tone(3))
    tiers = {"ann": [(0, 1, "hello"), (2, 3, "bye")], "bob": [(1, 2, "hi")], "notes": [(0, 3, "x")]}
    write_textgrid(tmp_path / "talk.TextGrid", 3, tiers)
    rows = read_manifest(tmp_path).utterances
    assert rows[["speaker", "start", "text", "textgrid"]].to_numpy().tolist() == [
        ["ann", 0, "hello", ""],
        ["ann", 2, "bye", ""],
        ["bob", 1, "hi", ""],
    ]


def test_directory_splits_two_speaker_alignment_into_turns(tmp_path):
    write_audio(tmp_path / "talk.wav", synthesize_tone(3))
    words = {"ann": [(0, 0.5, "oh"), (0.6, 1, "hi"), (2, 3, "bye")], "bob": [(1, 2, "hey")]}
    tiers = {
        f"{name} - {tier_type}": words[name] for name in words for tier_type in ("words", "phones")
    }
    write_textgrid(tmp_path / "talk.TextGrid", 3, tiers)
    rows = read_manifest(tmp_path).utterances
    assert rows[["speaker", "start", "end", "text"]].to_numpy().tolist() == [
        ["ann", 0, 1, "oh hi"],
        ["ann", 2, 3, "bye"],
        ["bob", 1, 2, "hey"],
    ]
    assert (rows.textgrid != "").all()


def test_directory_rejects_speaker_table_without_matches(tmp_path):
    write_corpus("folder", tmp_path, create_tone_clips(1, 1))
    shutil.move(tmp_path / "speaker000", tmp_path / "other")
    with pytest.raises(UserError, match="matches no recording"):
        read_manifest(tmp_path)


def test_accent_archive_reports_missing_passage(tmp_path):
    write_corpus("speech-accent-archive", tmp_path, create_tone_clips(1, 1))
    (tmp_path / "reading-passage.txt").unlink()
    with pytest.raises(UserError, match=r"reading-passage.txt is missing.*Copy it"):
        read_manifest(tmp_path)
