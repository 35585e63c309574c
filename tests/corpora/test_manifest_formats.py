"""Tests of the table and manifest formats, and of metadata next to the audio."""

import csv
import gzip
import json
import random

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from phonoprobe.api.corpus import read_corpus
from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.corpora.audio_commands import parse_command
from phonoprobe.corpora.reader_registry import read_manifest
from phonoprobe.errors import UserError
from phonoprobe.io import text_files
from tests.corpora.fixtures import write_audio, write_lines

WORDS = ["see", "NA", "café", '"so"', "a,b", "it's", "007", "中文", "x;y", "null"]


def create_rows(directory, seed):
    """Write random recordings, and return a row for a random span of each."""
    rng, rows = random.Random(seed), []
    for speaker in rng.sample(["007", "7", "é", "NA", "1e3", "s-1"], 3):
        labels = {"gender": rng.choice(["female", "male"]), "age": rng.randint(5, 90)}
        for _ in range(rng.randint(1, 3)):
            name = f"clips/{rng.choice(['a b', 'ü', 'x#'])}{len(rows)}.flac"
            noise = np.random.default_rng([seed, len(rows)]).uniform(-0.5, 0.5, SAMPLE_RATE)
            write_audio(directory / name, noise)
            span = {"start": rng.randint(0, 40) / 100, "end": rng.randint(60, 100) / 100}
            text = " ".join(rng.choices(WORDS, k=rng.randint(1, 5)))
            identity = {"utterance": f"u{len(rows)}", "audio": name, "speaker": speaker}
            rows.append(identity | {"text": text} | span | labels)
    return rows


def rename_keys(rows, **names):
    return [{names.get(key, key): value for key, value in row.items()} for row in rows]


def write_csv(path, rows, delimiter=","):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([rows[0], *map(dict.values, rows)])


def write_jsonl(path, records):
    content = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for cells in [["Recordings"], [], rows[0], *map(dict.values, rows)]:
        workbook.active.append(list(cells))
    workbook.save(path)


def write_nemo(directory, rows):
    rows = rename_keys(rows, audio="audio_filepath", start="offset")
    for row in rows:
        row["duration"] = row.pop("end") - row["offset"]
    write_jsonl(directory / "manifest.json", rows)


def write_audiofolder(directory, rows):
    rows = [row | {"audio": f"../{row['audio']}"} for row in rows]
    rows = rename_keys(rows, audio="file_name", speaker="speaker_id", text="transcription")
    write_csv(directory / "test/metadata.csv", rows[:2])
    write_csv(directory / "train/metadata.csv", rows[2:])


def write_embedded_parquet(directory, rows):
    genders = ["female", "male"]
    features = {"gender": {"_type": "ClassLabel", "names": genders}}
    for row in (rows := rename_keys(rows, speaker="client_id", text="sentence")):
        row["audio"] = {"bytes": (directory / row["audio"]).read_bytes(), "path": "absent.flac"}
        row["gender"] = genders.index(row["gender"])
    for index, shard in enumerate([rows[:1], rows[1:]]):
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        path = directory / f"train-0000{index}-of-00002.parquet"
        parquet.write_table(pa.Table.from_pylist(shard, metadata=metadata), path, row_group_size=2)


def write_lhotse(directory, rows, as_cuts=False):
    recordings, supervisions = [], []
    for row in rows:
        source = {"type": "file", "channels": [0], "source": row["audio"]}
        recordings.append({"id": row["audio"], "sources": [source], "sampling_rate": SAMPLE_RATE})
        supervisions.append({
            "id": row["utterance"], "recording_id": row["audio"], "start": row["start"],
            "duration": row["end"] - row["start"], "channel": 0, "text": row["text"],
            "speaker": row["speaker"], "gender": row["gender"], "custom": {"age": row["age"]},
        })  # fmt: skip
    if not as_cuts:
        write_jsonl(directory / "a_recordings_dev.jsonl.gz", recordings)
        write_jsonl(directory / "a_supervisions_dev.jsonl.gz", supervisions)
        return
    cuts = [
        {
            "id": "c",
            "start": item["start"],
            "supervisions": [item | {"start": 0}],
            "recording": audio,
        }
        for item, audio in zip(supervisions, recordings, strict=True)
    ]
    write_jsonl(directory / "cuts.jsonl", cuts)


def write_kaldi(directory, rows):
    templates = {
        "wav.scp": "r{utterance} flac -c -d -s '{audio}' |",
        "segments": "{utterance} r{utterance} {start} {end}",
        "utt2spk": "{utterance} {speaker}",
        "text": "{utterance} {text}",
        "spk2gender": "{speaker} {gender}",
        "utt2age": "{utterance} {age}",
    }
    for name, template in templates.items():
        write_lines(directory / name, dict.fromkeys(template.format(**row) for row in rows))


FORMAT_WRITERS = {
    "csv": lambda directory, rows: write_csv(directory / "t.csv", rows),
    "tsv": lambda directory, rows: write_csv(directory / "t.tsv", rows, "\t"),
    "xlsx": lambda directory, rows: write_workbook(directory / "t.xlsx", rows),
    "json": lambda directory, rows: (directory / "t.json").write_text(json.dumps(rows, indent=2)),
    "jsonl": lambda directory, rows: write_jsonl(directory / "metadata.jsonl", rows),
    "parquet": lambda directory, rows: pd.DataFrame(rows).to_parquet(directory / "t.parquet"),
    "embedded parquet": write_embedded_parquet,
    "audiofolder": write_audiofolder,
    "nemo": write_nemo,
    "lhotse": write_lhotse,
    "lhotse cuts": lambda directory, rows: write_lhotse(directory, rows, as_cuts=True),
    "kaldi": write_kaldi,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", FORMAT_WRITERS)
def test_read_corpus_round_trips_every_format(name, seed, tmp_path, caplog):
    rows = create_rows(tmp_path, seed)
    FORMAT_WRITERS[name](tmp_path, rows)
    corpus, expected = read_corpus(tmp_path), pd.DataFrame(rows).astype({"age": "str"})
    columns = ["utterance", "speaker", "text", "start", "end"]
    assert corpus.utterances[columns].to_dict("list") == expected[columns].to_dict("list")
    speakers = expected[["speaker", "gender", "age"]].drop_duplicates()
    assert corpus.speakers.to_dict("list") == speakers.to_dict("list")
    for reference, path in zip(corpus.utterances.audio, expected.audio, strict=True):
        assert np.array_equal(
            read_audio(reference, 0.2, 0.6), read_audio(tmp_path / path, 0.2, 0.6)
        )
    assert name == "embedded parquet" or not caplog.text


@pytest.mark.parametrize("name", ["jsonl", "json", "parquet", "kaldi", "lhotse"])
def test_read_manifest_enforces_row_limit(name, tmp_path, monkeypatch):
    FORMAT_WRITERS[name](tmp_path, create_rows(tmp_path, 0))
    monkeypatch.setattr(text_files, "MAX_ROWS", 2 - text_files.HEADER_SEARCH_LINES)
    with pytest.raises(UserError, match="over the limit"):
        read_manifest(tmp_path)


def test_read_manifest_maps_columns(tmp_path):
    write_lines(tmp_path / "t.csv", ["Ton;Person;speaker;Geschlecht", "a;1;x;F", "b;2;x;M"])
    columns = {"audio": "ton", "speaker": "Person", "gender": "Geschlecht"}
    speakers = read_manifest(tmp_path, columns=columns).speakers
    assert speakers.to_dict("list") == {"speaker": ["1", "2"], "gender": ["female", "male"]}
    with pytest.raises(UserError, match=r"no column audio.*ton, person.*--column audio=HEADER"):
        read_manifest(tmp_path)
    for name in ("speaker", "text", "age"):
        with pytest.raises(UserError, match=f"--column {name}="):
            read_manifest(tmp_path, columns=columns | {name: "absent"})


def test_read_manifest_keeps_hypotheses_without_audio_files(tmp_path):
    text = "will we ever forget it"
    shared = {"text": text, "pred_text": "uh", "Whisper": f"{text} now", "room": "x"}
    rows = [{"audio_filepath": f"{index}.wav", "speaker": index} | shared for index in range(2)]
    write_jsonl(tmp_path / "m.jsonl", rows)
    manifest = read_manifest(tmp_path)
    assert list(manifest.speakers) == ["speaker", "room"]
    assert manifest.annotations.set_index("utterance").whisper["1.wav"] == f"{text} now"


def test_read_corpus_cuts_nemo_row_only_if_duration_is_not_rounding(tmp_path):
    names = [row["audio"] for row in create_rows(tmp_path, 0)]
    pairs = zip(names, [0.9, 0.3], strict=False)
    rows = [{"audio_filepath": name, "speaker": name, "duration": value} for name, value in pairs]
    write_jsonl(tmp_path / "m.jsonl", rows)
    assert read_corpus(tmp_path / "m.jsonl").utterances.end.tolist() == [1.0, 0.3]


def test_read_manifest_formats_workbook_cells_and_names_other_sheets(tmp_path, caplog):
    workbook = openpyxl.Workbook()
    workbook.active.append(["a remark"])
    sheet = workbook.create_sheet("data")
    sheet.append(["audio", "speaker", "age"])
    sheet.append(["a.wav", 7, 34.0])
    sheet["B2"].number_format = "000"
    workbook.save(tmp_path / "t.xlsx")
    assert read_manifest(tmp_path).speakers.to_numpy().tolist() == [["007", "34"]]
    assert "Not reading the sheet 'Sheet'" in caplog.text


def test_read_manifest_joins_speaker_table_and_sidecars(tmp_path):
    write_lines(tmp_path / "metadata.csv", ["file_name,speaker_id", "a.wav,s1", "b.wav,s2"])
    write_lines(tmp_path / "participants.tsv", ["participant_id\tsex", "S2\tM", "S1\tF"])
    write_lines(tmp_path / "b.txt", ["see it"])
    manifest = read_manifest(tmp_path)
    assert manifest.speakers.sex.tolist() == ["female", "male"]
    assert manifest.utterances.text.tolist() == ["", "see it"]


def test_read_manifest_names_unread_files_and_single_speaker(tmp_path, caplog):
    unread = ["ratings.xlsx", "s/1.mp3", "s/1.eaf", "s/2.lab", "s/notes/labels.csv"]
    for name in [*unread, "s/1.wav", "s/1.lab", "README.txt"]:
        write_lines(tmp_path / name, ["see"])
    assert len(read_manifest(tmp_path).utterances) == 1
    listed = [line.removeprefix(f"  - {tmp_path}/") for line in caplog.messages[0].splitlines()[1:]]
    assert sorted(listed) == sorted(unread)
    assert "reads as one speaker, 's'" in caplog.text


def test_read_manifest_rejects_nested_metadata_without_speakers(tmp_path):
    write_lines(tmp_path / "train/a.wav", [])
    write_jsonl(tmp_path / "train/metadata.jsonl", [{"file_name": "a.wav", "text": "see"}])
    with pytest.raises(UserError, match=r"metadata.jsonl has no column speaker"):
        read_manifest(tmp_path)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flac -cds /a/b.flac |", ("/a/b.flac", 0)),
        ("/kaldi/tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 a.sph |", ("a.sph", 2)),
        ("sph2pipe -f wav -c 1 a.sph | sox -t wav - -r 16000 -t wav - |", ("a.sph", 1)),
        ('sox "a b.mp3" -t wav -r 16k -b 16 -c 1 - 2>/dev/null|', ("a b.mp3", 0)),
        ("sox a.wav -t wav - remix 2 rate -v 8k |", ("a.wav", 2)),
        ("ffmpeg -v 8 -i a.m4a -f wav -ar 16000 -ac 1 - |", ("a.m4a", 0)),
        ("ffmpeg -i a.m4a -map_channel 0.0.1 -f wav pipe:1 |", ("a.m4a", 2)),
        ("sox -t wav a.wav -t wav - speed 0.9 |", None),
        ("sox a.wav -t wav - trim 1 2 |", None),
        ("sox -m a.wav b.wav -t wav - |", None),
        ("sph2pipe -f wav -t 1:2 a.sph |", None),
        ("cat a.wav | wav-reverberate - - |", None),
        ("cat 'a.wav |", None),
    ],
)
def test_parse_command_accepts_only_conversions(command, expected):
    assert parse_command(command) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["audio;speaker;offset;duration", "a;s;61,5;1,25"],
        ["audio,speaker,onset,offset", "a,s,01:01.5,00:01:02.750"],
        ["audio,speaker,start,stop", "a,s,６１.５,62.75"],
    ],
)
def test_read_manifest_parses_time_formats(lines, tmp_path):
    write_lines(tmp_path / "t.csv", lines)
    rows = read_manifest(tmp_path).utterances
    assert (rows.start.item(), rows.end.item()) == (61.5, 62.75)


@pytest.mark.parametrize("duration", ["long", "1:30"])
def test_read_manifest_rejects_invalid_duration(duration, tmp_path):
    write_lines(tmp_path / "t.csv", ["audio,speaker,offset,duration", f"a,s,1,{duration}"])
    with pytest.raises(UserError, match=f"row 2: .* must be seconds.*'{duration}'"):
        read_manifest(tmp_path)


def test_read_corpus_ignores_times_of_precut_files(tmp_path):
    rows = create_rows(tmp_path, 0)
    write_csv(tmp_path / "t.csv", [row | {"start": 0.6, "end": 1.6} for row in rows])
    assert set(read_corpus(tmp_path).utterances.start) == {0}


def test_read_manifest_names_unmapped_transcript_column(tmp_path, caplog):
    write_lines(tmp_path / "t.csv", ["audio,speaker,Wortlaut", "a,s,will we ever forget it"])
    read_manifest(tmp_path)
    assert "If one of ['wortlaut'] is the transcript" in caplog.text


def test_read_transcript_removes_color_codes(tmp_path):
    write_lines(tmp_path / "a.txt", ["\x1b[1;32msee\x1b[0m", "it"])
    assert text_files.read_transcript(tmp_path / "a.txt") == "see it"
