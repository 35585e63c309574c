"""`OutputDirectory` replaces only the unmodified files that phonoprobe wrote."""

import pytest

from phonoprobe.corpora.speaker_table import find_tables
from phonoprobe.errors import UserError
from phonoprobe.io.output_directory import OutputDirectory


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "result").write_text("first")
    OutputDirectory(tmp_path / "output", []).copy_files({"summary.csv": tmp_path / "result"})
    return tmp_path / "output"


def test_copy_files_replaces_unmodified_result(directory, tmp_path):
    (tmp_path / "result").write_text("second")
    OutputDirectory(directory, ["summary.csv"]).copy_files({"summary.csv": tmp_path / "result"})
    assert (directory / "summary.csv").read_text() == "second"


def test_output_directory_rejects_modified_result(directory):
    (directory / "summary.csv").write_text("notes")
    with pytest.raises(UserError, match=r"summary\.csv"):
        OutputDirectory(directory, [])
    assert (directory / "summary.csv").read_text() == "notes"


def test_remove_stale_files_keeps_untracked_files(directory):
    (directory / "user.csv").touch()
    OutputDirectory(directory, []).remove_stale_files("*.csv")
    assert list(directory.glob("*.csv")) == [directory / "user.csv"]


def test_corpus_table_discovery_skips_results(directory):
    (directory / "user.csv").touch()
    assert find_tables(directory) == [directory / "user.csv"]
