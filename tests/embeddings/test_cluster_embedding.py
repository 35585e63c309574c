"""Embedding on Dask workers on loopback."""

from pathlib import Path

import pytest

from phonoprobe.execution import dask_cluster as cluster
from tests.embeddings.test_extraction import create_corpus, embed_tables
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.execution.local_cluster import kill_busy_worker, open_local_cluster


@pytest.mark.integration
def test_embed_corpus_tolerates_killed_worker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = save_stub_checkpoint("wav2vec2", "model")
    utterances, phones = create_corpus(Path(), [2.0] * 12)
    local = embed_tables(utterances, phones, Path("local"), model=model).directory
    with open_local_cluster() as client:
        monkeypatch.setenv(cluster.SCHEDULER_VARIABLE, client.scheduler.address)
        with kill_busy_worker(client):
            distributed = embed_tables(
                utterances, phones, Path("distributed"), model=model
            ).directory
        cluster.get_client(client.scheduler.address, "").close()
    assert {path.name: path.read_bytes() for path in distributed.iterdir()} == {
        path.name: path.read_bytes() for path in local.iterdir()
    }
