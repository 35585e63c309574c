"""Checkpoint resolution, in directories and on a mock hub on loopback."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import constants, hf_api
from huggingface_hub.utils import httpx

from phonoprobe.encoders.base import load_feature_extractor
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.inference import EncoderRunner
from phonoprobe.encoders.registry import detect_family, get_encoder_shape, load_encoder
from phonoprobe.errors import UserError
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.encoders.stub_weights import WAVEFORM

COMMIT = "c0ffee12" * 5


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve `hub.directory` as owner/model, and record the downloaded file names."""
    directory, downloads = tmp_path / "repository", set()
    rate_limits = {}  # a substring of the path -> the number of requests that get HTTP 429
    directory.mkdir()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            file = directory / path.rpartition("/")[2]
            status, body, error = 200, b"", ""
            if limited := next((k for k, n in rate_limits.items() if n and k in path), None):
                rate_limits[limited] -= 1
                status = 429
            elif "/owner/model" not in path:
                status, error = 404, "RepoNotFound"
            elif "/tree/" in path:
                body = b"[]"
            elif path.startswith("/api/"):
                siblings = [{"rfilename": file.name} for file in directory.iterdir()]
                body = json.dumps(
                    {"id": "owner/model", "sha": COMMIT, "siblings": siblings}
                ).encode()
            elif file.is_file():
                body = file.read_bytes()
                downloads.update([file.name] if self.command == "GET" else [])
            else:
                status, error = 404, "EntryNotFound"
            self.send_response(status)
            self.send_header("X-Error-Code", error)
            self.send_header("Retry-After", "7")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield SimpleNamespace(directory=directory, downloads=downloads, rate_limits=rate_limits)
        server.shutdown()


def compute_states(model, revision=None):
    torch.set_num_threads(1)  # as in a stage: optimize_model's rounding depends on the thread count
    return EncoderRunner(load_encoder(find_checkpoint(str(model), revision)), "float32")(WAVEFORM)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("family", "model"),
    [
        ("xlsr", "owner/model"),
        ("nemo-parakeet", "owner/model"),
        ("nemo-canary", "owner/model"),
        ("phi4-microsoft", "owner/model"),
        ("loquacious", "owner/model"),
        ("decoar2", "owner/model/checkpoint_decoar2.pt"),
    ],
)
def test_find_checkpoint_downloads_weights_lazily_and_then_works_offline(
    hub, monkeypatch, family, model
):
    expected = compute_states(save_stub_checkpoint(family, hub.directory))
    checkpoint = find_checkpoint(model)
    get_encoder_shape(checkpoint)
    assert checkpoint.revision == COMMIT
    assert hub.downloads <= {"config.json", "hyperparams.yaml"}
    np.testing.assert_array_equal(compute_states(model), expected)
    assert not hub.downloads & {"model-00002-of-00002.safetensors", "phi4mm.py"}
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(compute_states(model), expected)
    np.testing.assert_array_equal(compute_states(model, COMMIT), expected)


@pytest.mark.integration
@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize(
    "model", ["owner/misspelled", "owner/model/absent.pt", "../no such/directory"]
)
def test_find_checkpoint_rejects_unknown_model(hub, monkeypatch, model, offline):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    with pytest.raises(UserError, match=r"^.* is not a directory, and .* Check the spelling.*$"):
        find_checkpoint(model)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            '{"model_type": "bert"}',
            "model_type 'bert', which has no adapter. Choose one of .*whisper",
        ),
        ('{"model_type": ', "config.json of .* is not JSON"),
        (None, "holds no checkpoint"),
    ],
)
def test_detect_family_rejects_unknown_family(tmp_path, config, message):
    if config:
        (tmp_path / "config.json").write_text(config)
    with pytest.raises(UserError, match=message):
        detect_family(find_checkpoint(str(tmp_path)))


def test_find_checkpoint_rejects_file_path(tmp_path):
    save_stub_checkpoint("nemo-parakeet", tmp_path)
    with pytest.raises(UserError, match=r"is a file\. Pass a directory"):
        find_checkpoint(str(tmp_path / "parakeet.nemo"))


def test_find_checkpoint_derives_revision_from_directory_content(tmp_path):
    revision = find_checkpoint(str(save_stub_checkpoint("nemo-parakeet", tmp_path))).revision
    (tmp_path / ".DS_Store").write_text("hidden")
    assert find_checkpoint(str(tmp_path), revision).revision == revision
    (tmp_path / "parakeet.nemo").write_text("other weights")
    with pytest.raises(UserError, match="has changed"):
        find_checkpoint(str(tmp_path), revision)


@pytest.mark.integration
@pytest.mark.parametrize("step", ["checkpoint", "file", "extractor", "weights"])
def test_hub_failure_reports_root_cause(hub, monkeypatch, step):
    save_stub_checkpoint("wav2vec2", hub.directory)
    checkpoint = find_checkpoint("owner/model")
    load = {
        "checkpoint": lambda: find_checkpoint("owner/model"),
        "file": lambda: checkpoint.fetch_file("model.safetensors"),
        "extractor": lambda: load_feature_extractor(checkpoint),
        "weights": lambda: load_encoder(checkpoint),
    }[step]

    def raise_overflow(*_, **__):
        raise OverflowError("timeout doesn't fit into C timeval")

    monkeypatch.setattr(httpx.Client, "send", raise_overflow)
    with pytest.raises(UserError, match="OverflowError: timeout doesn't fit") as error:
        load()
    assert "has no preprocessor_config.json" not in str(error.value)


@pytest.mark.integration
@pytest.mark.parametrize("path", ["/api/", "/revision/", "/config.json", "/model.safetensors"])
def test_rate_limited_hub_is_retried_and_named(hub, monkeypatch, path):
    expected, delays = compute_states(save_stub_checkpoint("wav2vec2", hub.directory)), []
    monkeypatch.setattr(time, "sleep", delays.append)
    hub.rate_limits[path] = 100
    with pytest.raises(UserError, match=r"rate-limiting requests \(HTTP 429\)") as error:
        compute_states("owner/model")
    assert "spelling" not in str(error.value)
    hub.rate_limits[path] = 3
    np.testing.assert_array_equal(compute_states("owner/model"), expected)
    assert min(delays) >= 7
    hub.rate_limits[path] = 100  # the cache is complete now
    np.testing.assert_array_equal(compute_states("owner/model"), expected)
