"""The real `./run`, DVC and Quarto, on a small control corpus with whisper-tiny."""

import json
import os
import re
import signal
import subprocess
import time

import pandas as pd
import pytest

from phonoprobe.config.profile import NO_FINETUNING
from tests.project import GIT_IDENTITY, Project, list_executed_stages

pytestmark = [pytest.mark.integration, pytest.mark.network]

RESULTS = "data/results/demo"
FAIRNESS_TABLE_STAGES = {"tabulate_fairness", "judge_claims", "record_provenance"}
UNREACHABLE_PROXY = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:9")
PAIR, SECOND_PAIR = "control-whisper-tiny", "control-untrained"


@pytest.fixture(scope="module")
def reproduced_project(tmp_path_factory):
    """The first commit has no results, and the second has those of a bare `dvc repro`."""
    project = Project.create(tmp_path_factory.mktemp("pipeline") / "a clone")
    with project.edit_params() as params:
        params["run"]["encoders"] = {
            "whisper-tiny": "openai/whisper-tiny",
            "untrained": {
                "model": "openai/whisper-tiny",
                "weights": "random",
                "studies": ["fingerprint"],
            },
        }
        params["run"]["generated"] = ["control"]
        params["run"]["finetuning"] = NO_FINETUNING.model_dump()
        params["control"]["speakers_per_group"] = 6
    project.commit_all()
    assert "run the same command again" in project.run("dvc", "repro", status=255)
    project.run("dvc", "repro")
    project.commit_all()
    return project


@pytest.fixture
def project(reproduced_project):
    yield reproduced_project
    reproduced_project.restore_outputs()


def read_tables(project):
    paths = (project.root / RESULTS).rglob("*.*")
    return {
        p.relative_to(project.root): p.read_bytes() for p in paths if "provenance" not in p.parts
    }


def test_repro_finds_planted_shift_and_writes_metrics(reproduced_project):
    results = reproduced_project.root / RESULTS
    summary = pd.read_csv(results / "summary.csv").set_index("group")
    assert summary.diagnosis.shifted in ("bias", "both")
    assert summary.diagnosis.unchanged in ("none", "underpowered")
    assert summary.macro_f1.reference > summary.macro_f1.scattered > 0.3
    assert set(summary.encoder) == {"openai/whisper-tiny"}
    metrics = json.loads(reproduced_project.run("dvc", "metrics", "show", "--json"))[""]["data"]
    planted = metrics[f"{RESULTS}/fairness.json"]["data"]["control"]["whisper-tiny"]["planted"]
    assert planted["macro_f1"] == pytest.approx(summary.macro_f1.mean(), abs=1e-3)
    peaks = pd.read_csv(results / "fingerprint/peaks.csv")
    assert (
        peaks[["acoustic", "gender", "accent", "phoneme", "duration"]].stack().between(0, 1).all()
    )


def test_git_tracks_scores_but_no_audio_or_embeddings(reproduced_project):
    root = reproduced_project.root
    tracked = reproduced_project.run("git", "ls-files", "data/demo").split()
    assert {name.split("/")[2] for name in tracked} == {
        "manifests", "alignments", "metadata", "groups", "probes", "knn", "acoustics", "baselines",
        "controls", "rows", "fingerprint",
    }  # fmt: skip
    assert not list(root.glob("data/*/**/.gitignore"))
    assert (root / "data/demo/embeddings/control/whisper-tiny/plain.npy").stat().st_nlink > 1
    records = pd.read_csv(root / RESULTS / "provenance/pairs.csv").set_index(["encoder", "step"])
    assert len(records) == 6
    assert records.processor.notna().all()
    expected_hash = (root / "data/code/embed").read_text().strip()
    assert records.code_hash["untrained", "embed"] == expected_hash


def test_three_clones_that_share_only_git_match_one_machine(reproduced_project, tmp_path):
    first = reproduced_project.create_clone(tmp_path / "first")
    first.run("git", "reset", "--quiet", "--hard", "HEAD~")
    assert "Pairs: 2 missing" in first.run_script("status", "demo", status=1)
    output = first.run_script("reproduce", "demo", "--pair", PAIR, "--discard-embeddings")
    assert f"{SECOND_PAIR} (missing)" in output
    assert not [path for path in first.root.glob(".dvc/cache/files/md5/*/*") if is_array(path)]
    assert not list(first.root.glob("data/**/*.npy"))
    first.commit_all()

    second = first.create_clone(tmp_path / "second")
    stages = list_executed_stages(second.run_script("reproduce", "demo", "--pair", SECOND_PAIR))
    assert {"generate", "embed", "probe_fingerprint"} <= stages
    assert not stages & {"read", "align", "acoustics", "probe_fairness"}
    second.run("rm", "-r", RESULTS)
    second.commit_all()

    third = second.create_clone(tmp_path / "third")
    offline = {"HF_HOME": str(tmp_path / "no models"), "HF_HUB_OFFLINE": "1"} | UNREACHABLE_PROXY
    assert "is empty" not in third.run_script("reproduce", "demo", **offline)
    assert not (third.root / "data/demo/recordings").exists()
    assert read_tables(third) == read_tables(reproduced_project)
    assert "Pairs: 2 current" in third.run_script("status", "demo", **offline)
    assert "scores of 2 of the 2 pairs" in third.run_script("pull", status=1)
    html = (third.root / "report/paper/index.html").read_text()
    assert "generated speech" in html
    assert not re.search(r"\?@(fig|tbl|sec)", html)  # an unresolved reference
    assert not re.search(r"<(script|link|img)[^>]*(src|href)=\"(?!data:)", html)
    for number in (1, 2, 3, 4, 5, 6, 7, 10, 14, 15, 16):
        assert re.search(rf"Herron et al\.,\s+Figure\s+{number}\)", html)
    assert (third.root / "report/paper/index.pdf").read_bytes().startswith(b"%PDF")


def is_array(path):
    return path.read_bytes().startswith(b"\x93NUMPY")


def test_repro_runs_nothing_after_edits_that_affect_no_result(project):
    library = "analysis/phonoprobe"
    project.replace_text(f"{library}/report/style.py", "\nfrom ", "\nEDITED = 1\nfrom ")
    project.replace_text(f"{library}/execution/parallel.py", "\nfrom ", "\nEDITED = 1\nfrom ")
    project.replace_text(f"{library}/embeddings/pooling.py", '"""', '# A comment.\n"""Edited. ')
    assert project.run_repro() == set()


def test_repro_reruns_knn_and_its_tables_after_k_changes(project):
    project.replace_text("params.yaml", "  k: 3", "  k: 2")
    status = project.run_script("status", "demo", status=1)
    assert re.search(rf"{PAIR} +stale +about \d+ min.*\n{SECOND_PAIR} +current", status)
    assert project.run_repro() == {"measure_knn", "tabulate_recognition", *FAIRNESS_TABLE_STAGES}


def test_experiment_changes_setting_and_keeps_profiles_switchable(project):
    output = project.run_script(
        "dvc", "exp", "run", "-S", "diagnosis.f1_margin=0.9", **GIT_IDENTITY
    )
    assert list_executed_stages(output) == FAIRNESS_TABLE_STAGES
    assert "bias" not in set(pd.read_csv(project.root / RESULTS / "summary.csv").diagnosis)
    project.replace_text("params.yaml", "run: *demo", "run: *open")
    stages = project.run_script("dvc", "stage", "list", "--name-only").split()
    assert {"read@open-speechocean762", "finetune@open-wav2vec2-base-det-dat"} <= set(stages)


def test_second_clone_pulls_everything_and_keeps_it_across_profiles(reproduced_project, tmp_path):
    reproduced_project.run_script("push")
    clone = reproduced_project.create_clone(reproduced_project.root.with_name("second clone"))
    clone.run_script("dvc", "pull")
    assert clone.run_repro(HF_HOME=str(tmp_path), HF_HUB_OFFLINE="1") == set()
    clone.replace_text("params.yaml", "run: *demo", "run: *open")
    clone.run_script("dvc", "checkout", "--allow-missing")
    array = "data/demo/embeddings/control/whisper-tiny/normalised.npy"
    assert (clone.root / array).read_bytes() == (reproduced_project.root / array).read_bytes()


def assert_scores_intact(project):
    assert project.run("git", "status", "--porcelain", "data/demo", RESULTS) == ""


def test_failed_stage_leaves_committed_scores_intact(reproduced_project, tmp_path):
    clone = reproduced_project.create_clone(tmp_path / "no embeddings")
    command = ("dvc", "repro", "--force", "--single-item", f"probe_fairness@demo-{PAIR}")
    output = clone.run_script(*command, status=255)
    assert f"failed to reproduce 'probe_fairness@demo-{PAIR}'" in output
    assert_scores_intact(clone)
    clone.run_script("status", "demo")


def test_killed_stage_leaves_committed_scores_intact(project):
    command = ["bash", "run", "reproduce", "demo", "--pair", PAIR, "--from", "embeddings"]
    process = subprocess.Popen(
        command, cwd=project.root, env=project.build_environment(), start_new_session=True
    )
    try:
        deadline = time.monotonic() + 120
        while not list(project.root.glob("data/demo/probes/control/.whisper-tiny.partial/*")):
            assert process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.02)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert_scores_intact(project)
    project.run_script("status", "demo")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  variance_kept:", "  varience_kept:", "knn.varience_kept: unknown key"),
        ("    generated:", "    alinger: mfa\n    generated:", "demo.alinger: unknown key"),
        ("openai/whisper-tiny", "openai/whisper-tinny", "Check the spelling"),
    ],
)
def test_invalid_params_give_one_message_and_lose_nothing(project, old, new, message):
    project.replace_text("params.yaml", old, new)
    output = project.run_script("reproduce", "demo", status=2, HF_HUB_OFFLINE="1")
    assert message in output
    assert output.count("error: ") == 1
    assert_scores_intact(project)
