import pytest

from tests.finetuning.tone_corpus import write_tone_corpus


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_tone_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(autouse=True)
def single_worker(monkeypatch):
    """Threads only slow down models of this size."""
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")
