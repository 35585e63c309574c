"""The project's DVC settings with each suffix of store, on a tiny pipeline."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import s3fs

from phonoprobe.config.profile import NO_FINETUNING
from phonoprobe.pipeline.stage_graph import compute_checksum
from tests.project import Project

LOOPBACK = "127.0.0.1"
KEY, SECRET = "dummy-key", "dummy-secret"
pytestmark = pytest.mark.integration

PIPELINE = """
vars: [matrices.yaml]
stages:
  download:
    cmd: mkdir -p data/demo/recordings && echo private speech > data/demo/recordings/a.wav
    outs: [{data/demo/recordings: {cache: false}}]
  embed:
    foreach: ${public.pairs}
    do:
      cmd: >-
        mkdir -p data/demo/embeddings/${item.e}
        && echo vectors ${item.e} > data/demo/embeddings/${item.e}/plain.npy
      deps: [data/demo/recordings]
      outs: ["data/demo/embeddings/${item.e}"]
"""
VECTORS = "data/demo/embeddings/one/plain.npy"


def get_object_key(path):
    md5 = compute_checksum(path)
    return f"files/md5/{md5[:2]}/{md5[2:]}"


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("storage") / "an author")
    (project.root / "dvc.yaml").write_text(PIPELINE)
    with project.edit_params() as params:
        params["run"].update(
            encoders={"one": "one", "two": "two"}, finetuning=NO_FINETUNING.model_dump()
        )
    project.run_repro()
    project.commit_all()
    project.run("dvc", "push")
    return project


@pytest.fixture
def reviewer(author, tmp_path):
    """A clone, next to its own copy of the directory store."""
    shutil.copytree(author.root.with_name("phonoprobe-store"), tmp_path / "phonoprobe-store")
    return author.create_clone(tmp_path / "a reviewer")


def configure_remote(project, **options):
    """As `dvc remote modify --local store`, without starting DVC for each option."""
    lines = "".join(f"    {name} = {value}\n" for name, value in options.items())
    (project.root / ".dvc/config.local").write_text(f"""['remote "store"']\n{lines}""")


def assert_pull_rejects_corruption(author, reviewer, write_object):
    intact = author.root / VECTORS
    write_object(get_object_key(intact), intact.read_bytes().replace(b"one", b"eno"))
    assert "data/demo/embeddings/one" in reviewer.run(
        "dvc", "pull", "embed@demo-control-one", status=1
    )
    assert not (reviewer.root / VECTORS).exists()
    write_object(get_object_key(intact), intact.read_bytes())
    reviewer.run("dvc", "pull", "embed@demo-control-one")
    assert (reviewer.root / VECTORS).read_bytes() == intact.read_bytes()
    assert not (reviewer.root / "data/demo/embeddings/two").exists()


def create_object_writer(store):
    def write_object(key, data):
        (store / key).unlink()
        (store / key).write_bytes(data)
        (store / key).chmod(0o444)  # DVC trusts a read-only object

    return write_object


def test_push_omits_downloaded_recordings(author, reviewer, tmp_path):
    stored = [f.read_bytes() for f in (tmp_path / "phonoprobe-store").rglob("*") if f.is_file()]
    assert b"vectors one\n" in stored
    assert not any(b"private speech\n" in data for data in stored)
    reviewer.run("dvc", "pull")
    assert "Running stage" not in reviewer.run("dvc", "repro", "--allow-missing")
    assert not (reviewer.root / "data/demo/recordings").exists()


def test_pull_reports_missing_object(author, reviewer, tmp_path):
    (tmp_path / "phonoprobe-store" / get_object_key(author.root / VECTORS)).unlink()
    assert compute_checksum(author.root / VECTORS) in reviewer.run("dvc", "pull", status=1)
    assert not (reviewer.root / VECTORS).exists()


def test_pull_reports_corrupt_file_list(author, reviewer, tmp_path):
    other = [
        {
            "md5": compute_checksum(author.root / "data/demo/embeddings/two/plain.npy"),
            "relpath": "plain.npy",
        }
    ]
    write_object = create_object_writer(tmp_path / "phonoprobe-store")
    write_object(
        get_object_key(author.root / "data/demo/embeddings/one"), json.dumps(other).encode()
    )
    assert "data/demo/embeddings/one" in reviewer.run_script(
        "pull", "embed@demo-control-one", status=2
    )


def test_push_rejects_output_edited_in_place(reviewer):
    reviewer.run_script("pull")
    (reviewer.root / VECTORS).chmod(0o644)
    (reviewer.root / VECTORS).write_text("edited in place")
    (reviewer.root / VECTORS).chmod(0o444)
    output = reviewer.run_script("push", status=2)
    assert "data/demo/embeddings/one" in output
    assert "data/demo/embeddings/two" not in output


def test_directory_store_rejects_corruption(author, reviewer, tmp_path):
    write_object = create_object_writer(tmp_path / "phonoprobe-store")
    assert_pull_rejects_corruption(author, reviewer, write_object)


def test_http_store_rejects_corruption(author, reviewer, tmp_path):
    store = (tmp_path / "phonoprobe-store").rename(tmp_path / "served")
    handler = partial(SimpleHTTPRequestHandler, directory=store)
    with ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        configure_remote(reviewer, url=f"http://{LOOPBACK}:{server.server_port}")
        try:
            assert_pull_rejects_corruption(author, reviewer, create_object_writer(store))
        finally:
            server.shutdown()


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [open_socket.getsockname()[1] for open_socket in sockets]


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """SeaweedFS, with an empty bucket: its address, and a client."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "empty"))
    (tmp_path / "empty").touch()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    services = ("master", "volume", "filer", "s3")
    names = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    (directory := tmp_path / "weed").mkdir()
    command = [
        "weed", "server", "-dir=.", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-s3",
        "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]  # fmt: skip
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with (directory / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=directory, env=os.environ | keys, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not is_listening(ports["s3.port"]):
            assert server.poll() is None, (directory / "log").read_text()
            assert time.monotonic() < deadline, (directory / "log").read_text()
            time.sleep(0.2)
        address = f"http://{LOOPBACK}:{ports['s3.port']}"
        client = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=address)
        client.mkdir("bucket")
        yield address, client
    finally:
        server.kill()
        server.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def test_s3_store_rejects_corruption(author, reviewer, tmp_path, s3):
    address, client = s3
    shutil.rmtree(tmp_path / "phonoprobe-store")
    for project in (author, reviewer):
        configure_remote(
            project, url="s3://bucket/store", endpointurl=address, access_key_id=KEY,
            secret_access_key=SECRET,
        )  # fmt: skip
    author.run("dvc", "push")
    assert author.run("git", "status", "--porcelain") == ""  # Git ignores the file with the keys
    assert_pull_rejects_corruption(
        author, reviewer, lambda key, data: client.pipe_file(f"bucket/store/{key}", data)
    )
