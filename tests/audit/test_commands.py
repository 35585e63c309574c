"""`phonoprobe audit` and `phonoprobe embed`, run as subprocesses from a user's directory."""

import hashlib
import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import phonoprobe
from phonoprobe.audit.procedure import STEP_DESCRIPTIONS
from phonoprobe.config.params import read_default_params
from tests.audit.published_text import find_leaks
from tests.speech import synthesize_clip

pytestmark = pytest.mark.integration

AUDIT = (
    "audit",
    "my speech.csv",
    "--by",
    "Team",
    "--by",
    "name",
    "--probe",
    "email",
    "--encoder",
    "wav2vec2",
)
ENCODER_STEPS = ["embed_phones", "probe_fairness", "measure_knn"]
FINAL_STEPS = ["probe_fingerprint", "tabulate_results", "render_documents"]


@pytest.fixture(scope="module")
def run_command(user_directory):
    """A function that runs `phonoprobe`, checks its exit status and returns its output."""

    def run_process(*arguments, status=0, **environment):
        result = subprocess.run(
            [Path(sys.executable).with_name("phonoprobe"), *arguments],
            cwd=user_directory,
            env=os.environ | environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert result.returncode == status, result.stdout
        assert "Traceback" not in result.stdout, result.stdout
        return result.stdout

    return run_process


@pytest.fixture(scope="module")
def broken_quarto_path(tmp_path_factory):
    """A PATH whose `quarto` exists but fails to start."""
    quarto = tmp_path_factory.mktemp("bin") / "quarto"
    quarto.write_text("#!/bin/sh\necho 'deno: not found' >&2\nexit 127\n")
    quarto.chmod(0o755)
    return f"{quarto.parent}:/usr/bin:/bin"


@pytest.fixture(scope="module")
def first_audit(run_command, broken_quarto_path, tmp_path_factory):
    """The output directory and the log of an audit of one encoder, without a working Quarto."""
    directory = tmp_path_factory.mktemp("first")
    (directory / "figures").mkdir()
    (directory / "figures/user.svg").write_text("user content")
    return directory, run_command(*AUDIT, "--out", directory, PATH=broken_quarto_path)


def list_steps(output):
    """Return the name of each step whose progress message is in `output`."""
    descriptions = STEP_DESCRIPTIONS | {
        "tabulate_results": "Comparing the groups",
        "render_documents": "Writing the report",
    }
    return [
        name
        for line in output.splitlines()
        for name, description in descriptions.items()
        if re.fullmatch(re.sub(r"\{\w+\}", ".+", description) + r"\.\.\.", line)
    ]


def convert_to_dvc_layout(work_directory):
    """Replace the cache records with the dvc.lock of an audit that ran through DVC."""
    (embeddings,) = work_directory.glob("data/audit/embeddings/*/[!.]*")
    corpus, key = embeddings.parts[-2:]
    for path in work_directory.rglob(".*.hash"):
        path.unlink()
    for name in ("validated", "rendered"):
        shutil.rmtree(work_directory / name)
    dependencies = [
        {"path": path, "md5": hashlib.md5((work_directory / path).read_bytes()).hexdigest()}
        for path in (
            f"data/audit/manifests/{corpus}/utterances.parquet",
            f"data/audit/alignments/{corpus}/phones.parquet",
        )
    ]
    return embeddings, f"embed@audit-{corpus}-{key}", dependencies


def test_audit_without_working_quarto_writes_tables_and_figures(first_audit):
    directory, output = first_audit
    assert "Rough estimate" in output
    assert output.index("deno: not found") < output.index("Running wav2vec2 on 56 recordings")
    findings, _ = " ".join(output.split()).split("Writing the report")
    assert "at least 6 speakers" in findings
    assert (directory / "tables/fairness/f1.csv").is_file()
    assert len(list(directory.glob("figures/*.svg"))) > 10
    assert not (directory / "report.html").exists()


def test_audit_computes_only_added_encoder_and_leaks_nothing(
    first_audit, run_command, user_directory, group_names, tmp_path
):
    directory = shutil.copytree(first_audit[0], tmp_path / "audit")
    arguments = (
        *AUDIT,
        "--encoder",
        user_directory / "xlsr",
        "--hypothesis",
        "vendor",
        "--out",
        directory,
    )
    assert list_steps(run_command(*arguments)) == ENCODER_STEPS + FINAL_STEPS
    output = run_command(*arguments, PYTHONPROFILEIMPORTTIME="1")
    assert list_steps(output) == []
    assert re.search(r"\| +pandas$", output, re.MULTILINE)
    assert not re.search(r"\| +torch$", output, re.MULTILINE)
    summary = pd.read_csv(directory / "summary.csv")
    assert set(summary.encoder) == {"wav2vec2", "xlsr", "vendor"}
    assert set(summary.group) == {"(small groups)", *(f"'{name}" for name in group_names)}
    markers = ["MARKER", "007349182", str(user_directory.parent), str(tmp_path), sys.prefix]
    assert find_leaks(directory, markers) == []
    assert "MARKER3" in (directory / "private/withheld_groups.csv").read_text()
    page = (directory / "report.html").read_text()
    assert "<script>alert" not in page
    page_text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())
    assert all(f"{name} (6 speakers)" in page_text for name in group_names)
    assert "Figure 11)" in page_text  # shown because xlsr is self-supervised
    assert (directory / "report.pdf").read_bytes().startswith(b"%PDF")
    assert (directory / "figures/user.svg").read_text() == "user content"


def test_audit_keeps_embeddings_of_dvc_audit_and_adds_probe(
    first_audit, run_command, user_directory, broken_quarto_path, tmp_path
):
    directory = shutil.copytree(first_audit[0], tmp_path / "audit")
    embeddings, stage, dependencies = convert_to_dvc_layout(directory / "phonoprobe-work")
    revision = phonoprobe.load_embeddings(embeddings).metadata["revision"]
    entry = {"model": str(user_directory / "wav2vec2"), "title": "wav2vec2", "revision": revision}
    params = {
        f"profiles.audit.encoders.{embeddings.name}": entry,
        "embedding": read_default_params("embedding", dict),
    }
    lock = {"stages": {stage: {"deps": dependencies, "params": {"params.yaml": params}}}}
    (directory / "phonoprobe-work/dvc.lock").write_text(json.dumps(lock))
    expected_inode = (embeddings / "plain.npy").stat().st_ino
    output = run_command(*AUDIT, "--probe", "room", "--out", directory, PATH=broken_quarto_path)
    assert "probe_fairness" in list_steps(output)
    assert "embed_phones" not in list_steps(output)
    assert (embeddings / "plain.npy").stat().st_ino == expected_inode
    assert (directory / "summary.csv").read_text() == (first_audit[0] / "summary.csv").read_text()
    features = pd.read_csv(directory / "tables/fingerprint/fingerprints.csv").feature
    assert features.str.contains("room").any()


def test_audit_reports_every_error_before_any_work(run_command, tmp_path):
    arguments = ("--by", "teem", "--probe", "rooom", "--encoder", "no such directory")
    output = run_command(
        *AUDIT[:2], *arguments, "--out", tmp_path / "audit", status=2, HF_HUB_OFFLINE="1"
    )
    assert output.count("error: ") == 1
    assert all(f"'{value}'" in output for value in arguments[1::2])
    assert not (tmp_path / "audit").exists()


@pytest.mark.parametrize(("command", "name"), [("audit", "summary.csv"), ("embed", "plain.npy")])
def test_commands_never_overwrite_user_files(run_command, tmp_path, command, name):
    (tmp_path / name).write_text("user content")
    arguments = ("my speech.csv", "--encoder", "wav2vec2", "--out", tmp_path)
    assert name in run_command(command, *arguments, status=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user content"]


def test_embed_stores_every_phone_in_corpus_order(run_command, tmp_path):
    (tmp_path / "notes.txt").write_text("user content")
    run_command("embed", "my speech.csv", "--encoder", "wav2vec2", "--out", tmp_path)
    store = phonoprobe.load_embeddings(tmp_path)
    phones = store.phones
    assert list(phones.speaker.unique()) == [f"007349182{n:03}" for n in range(14)]
    assert phones.groupby("utterance").start.is_monotonic_increasing.all()
    assert phones.phone[:4].to_list() == ["P", "IY", "T", "ER"]
    assert len(phones) > 0.95 * 14 * sum(len(synthesize_clip(0, n).phones) for n in range(4))
    plain, normalized = (store.layer(store.n_layers - 1, v) for v in ("plain", "normalised"))
    assert plain.shape == normalized.shape == (len(phones), store.metadata["width"])
    assert np.abs(normalized.mean(axis=0)).max() < 0.5
    assert (tmp_path / "notes.txt").read_text() == "user content"
