"""Tests of corpus downloads, from temporary repositories with the upstream layouts."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from phonoprobe.corpora.download import LOCAL_CLONES_VARIABLE, Source, download_corpus
from phonoprobe.corpora.reader_registry import detect_layout, read_manifest
from phonoprobe.errors import UserError
from phonoprobe.io.git import list_commit_files, run_git
from tests.project import ROOT, Project

SPEAKER_TABLE = "filename,native_language,sex,age,country\nkorean10,korean,female,30,south korea\n"


def encode_noise_wav(seed):
    noise = np.random.default_rng(seed).normal(0, 0.1, 4000)
    soundfile.write(file := io.BytesIO(), noise, 8000, format="WAV")
    return file.getvalue()


FILES = {
    ".gitattributes": b"* text=auto eol=crlf\n",
    "README.md": b"Credit\n",
    "transcript.txt": b"Please call Stella.\n",
    "recordings/korean/korean_010.wav": encode_noise_wav(0),
    "recordings/korean/korean_011.wav": encode_noise_wav(1),
}
for number, split in ((2, "test"), (3, "train")):
    FILES[f"WAVE/SPEAKER000{number}/u{number}.WAV"] = encode_noise_wav(number)
    metadata = {
        "wav.scp": f"WAVE/SPEAKER000{number}/u{number}.WAV",
        "utt2spk": f"000{number}",
        "text": "HELLO",
    }
    FILES |= {
        f"{split}/{name}": f"u{number}\t{value}\n".encode() for name, value in metadata.items()
    }


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    """A repository whose HEAD is one commit after the pinned commit."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(LOCAL_CLONES_VARIABLE, raising=False)
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    Path("speech-accent-archive.csv").write_text(SPEAKER_TABLE)
    upstream = Project(tmp_path / "up stream")
    for name, data in FILES.items():
        (upstream.root / name).parent.mkdir(parents=True, exist_ok=True)
        (upstream.root / name).write_bytes(data)
    upstream.run("git", "init", "--quiet")
    upstream.commit_all()
    commit = upstream.run("git", "rev-parse", "HEAD").strip()
    (upstream.root / "transcript.txt").write_text("Something else.")
    upstream.commit_all()
    return Source(repository=str(upstream.root), commit=commit)


def download_files(corpus, source, output_directory=Path("data/out")):
    download_corpus(corpus, source, Path(), output_directory)
    return {
        str(path.relative_to(output_directory)): path.read_bytes()
        for path in output_directory.rglob("*")
        if path.is_file()
    }


def get_blob_path(source, name):
    blob = list_commit_files(Path(source.repository), source.commit)[name]
    return Path(source.repository, ".git/objects", blob[:2], blob[2:])


@pytest.mark.parametrize(
    ("corpus", "speaker"), [("speechocean762", "0002"), ("speechocean762-train", "0003")]
)
def test_download_speechocean_split_has_only_its_speakers(source, corpus, speaker):
    files = download_files(corpus, source)
    assert files.items() <= FILES.items()
    assert [name.split("/")[1] for name in files if "WAVE" in name] == [f"SPEAKER{speaker}"]
    assert detect_layout(Path("data/out"))[0] == "speechocean762"
    assert list(read_manifest(Path("data/out")).speakers.speaker) == [speaker]


@pytest.mark.parametrize("remote", [False, True])
def test_download_fetches_only_listed_recordings(source, remote):
    get_blob_path(source, "recordings/korean/korean_011.wav").unlink()
    if remote:
        run_git(Path(source.repository), "config", "uploadpack.allowFilter", "true")
        source = Source(repository=Path(source.repository).as_uri(), commit=source.commit)
    assert download_files("speech-accent-archive", source) == {
        "reading-passage.txt": FILES["transcript.txt"],
        "recordings/korean10.wav": encode_noise_wav(0),
        "speakers_all.csv": SPEAKER_TABLE.encode(),
    }
    assert list(read_manifest(Path("data/out")).speakers.first_language) == ["korean"]


def test_download_prefers_local_clone(source, monkeypatch):
    run_git(Path(), "init", "--quiet", "another")
    monkeypatch.setenv(LOCAL_CLONES_VARIABLE, os.pathsep.join(["another", "up stream"]))
    unreachable = Source(repository="/no/such/repository", commit=source.commit)
    assert download_files("speechocean762", unreachable) == download_files(
        "speechocean762", source, Path("again")
    )
    monkeypatch.setenv(LOCAL_CLONES_VARIABLE, "misspelt")
    with pytest.raises(UserError, match=f"{LOCAL_CLONES_VARIABLE} contains misspelt"):
        download_files("speechocean762", source, Path("never"))


def test_download_rejects_corrupt_blob_and_leaves_no_files(source):
    requested, other = (
        get_blob_path(source, f"recordings/korean/korean_01{number}.wav") for number in (0, 1)
    )
    other.replace(requested)
    with pytest.raises(UserError, match="could not be fetched"):
        download_files("speech-accent-archive", source)
    assert not list(Path("data").iterdir())


def test_download_reports_missing_commit_corpus_or_file(source):
    with pytest.raises(
        UserError, match=f"Commit 0{{40}} could not be fetched.*{LOCAL_CLONES_VARIABLE}"
    ):
        download_files("speechocean762", Source(repository=source.repository, commit="0" * 40))
    with pytest.raises(UserError, match="sonos cannot be downloaded"):
        download_files("sonos", source)
    Path("speech-accent-archive.csv").write_text(SPEAKER_TABLE.replace("10", "99"))
    with pytest.raises(UserError, match=r"korean_099\.wav"):
        download_files("speech-accent-archive", source)


def test_committed_speaker_table_is_balanced():
    table = pd.read_csv(ROOT / "data/speakers/speech-accent-archive.csv")
    sizes = {"english": 48, "spanish": 20, "arabic": 15, "korean": 15, "mandarin": 15}
    assert table.filename.is_unique
    assert pd.crosstab(table.native_language, table.sex).to_dict() == {
        "female": sizes,
        "male": sizes,
    }
