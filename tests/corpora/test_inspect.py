"""Tests of `phonoprobe inspect`."""

import json

import pytest
import typer

from phonoprobe.cli import commands as command
from phonoprobe.errors import exit_on_user_error
from tests.corpora.fixtures import (
    create_tone_clips,
    synthesize_tone,
    write_audio,
    write_corpus,
    write_textgrid,
)


@pytest.fixture
def run_inspect(capsys):
    app = typer.Typer()
    app.command()(command.inspect_corpus)

    def invoke_command(*arguments):
        with pytest.raises(SystemExit) as exit_info, exit_on_user_error():
            app(list(map(str, arguments)))
        return exit_info.value.code, *capsys.readouterr()

    return invoke_command


def test_inspect_counts_speakers_in_age_bins(run_inspect, tmp_path):
    status, stdout, _ = run_inspect(
        write_corpus("kaldi", tmp_path, create_tone_clips(6, 3)), "--json"
    )
    summary = json.loads(stdout)
    assert (status, summary["utterances"], summary["speakers"]) == (0, 18, 6)
    assert summary["hours"] == pytest.approx(9 / 3600)
    assert summary["groups"] == {
        "age": {"adult": 4, "child": 2},
        "gender": {"female": 3, "male": 3},
    }


def test_inspect_detects_silence_only_when_decoding(run_inspect, tmp_path, monkeypatch):
    write_corpus("table", tmp_path, create_tone_clips(2, 2))
    write_audio(tmp_path / "audio/001-1.wav", synthesize_tone() * 0)
    status, stdout, _ = run_inspect(tmp_path)
    assert status == 0
    assert "gender: female (1), male (1)" in stdout
    assert "(recordings.csv, row 5): silent" in stdout
    monkeypatch.setattr(command, "MAX_DECODED_FILES", 3)
    assert "Only the recordings' headers" in run_inspect(tmp_path)[1]
    assert "row 5): silent" in run_inspect(tmp_path, "--decode")[1]


def test_inspect_reports_all_errors(run_inspect, tmp_path):
    table = write_corpus("table", tmp_path, create_tone_clips(2, 2)) / "recordings.csv"
    rows = table.read_text().splitlines()
    table.write_text("\n".join([*rows, rows[1].replace("female", "male")]))
    write_textgrid(tmp_path / "audio/000-1.TextGrid", 9, {"phones": [(0, 9, "S")]})
    (tmp_path / "audio/001-0.wav").unlink()
    status, stdout, stderr = run_inspect(table, "--json")
    assert (status, len(json.loads(stdout)["problems"])) == (2, 3)
    for message in (
        "'female' (recordings.csv, row 2) and 'male' (recordings.csv, row 6)",
        "row 6: 'audio/000-0.wav' is repeated",
        f"row 3: {tmp_path}/audio/000-1.TextGrid",
        "row 4): recording not found",
    ):
        assert message in stderr


@pytest.mark.parametrize(
    ("row", "message"), [("a.wav,s", "1 of 1 utterances are unusable"), ("a.wav,", "no speaker")]
)
def test_inspect_fails_without_usable_utterances(run_inspect, tmp_path, row, message):
    (tmp_path / "t.csv").write_text(f"audio,speaker,age\n{row},30\n")
    status, _, stderr = run_inspect(tmp_path)
    assert status == 2
    assert message in stderr


@pytest.mark.parametrize(
    ("name", "layout", "utterances", "speakers", "hours", "groups"),
    [
        (
            "speechocean762", "speechocean762", 640, 32, 0.75,
            {"gender": {"female": 16, "male": 16}, "age": {"adult": 16, "child": 16}},
        ),
        (
            "speech-accent-archive", "speech-accent-archive", 226, 226, 1.8,
            {
                "gender": {"female": 113, "male": 113},
                "first_language": {
                    "english": 96, "spanish": 40, "arabic": 30, "korean": 30, "mandarin": 30
                },
            },
        ),
        ("cmu-arctic", "cmu-arctic", 40, 2, 0.033, {"gender": {"female": 1, "male": 1}}),
        ("aligned-samples", "folder", 3, 1, 0.021, {}),
    ],
)  # fmt: skip
def test_inspect_summarizes_real_corpora(
    run_inspect, real_corpora, name, layout, utterances, speakers, hours, groups
):
    status, stdout, _ = run_inspect(real_corpora / name, "--json")
    summary = json.loads(stdout)
    assert (status, summary["layout"], summary["skipped"]) == (0, layout, [])
    assert (summary["utterances"], summary["speakers"]) == (utterances, speakers)
    assert summary["hours"] == pytest.approx(hours, rel=0.05)
    assert groups.items() <= summary["groups"].items()


def test_inspect_maps_columns_and_reports_warnings(run_inspect, tmp_path):
    write_audio(tmp_path / "a.wav", synthesize_tone())
    (tmp_path / "t.csv").write_text("clip,who\na.wav,s\n")
    options = "--column", "audio=clip", "--column", "speaker=who"
    status, stdout, _ = run_inspect(tmp_path, *options, "--json")
    assert (status, json.loads(stdout)["utterances"]) == (0, 1)
    assert "reads as one speaker" in json.loads(stdout)["warnings"][0]
    assert "No problems" not in run_inspect(tmp_path, *options)[1]
