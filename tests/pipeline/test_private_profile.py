"""A private profile through DVC: linked corpora, a stub encoder and one short fine-tuning run."""

import re

import pandas as pd
import pytest
import soundfile

from phonoprobe.encoders.checkpoint import compute_directory_checksum
from tests.corpora.fixtures import write_corpus
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.project import Project, list_executed_stages
from tests.speech import synthesize_clip

pytestmark = pytest.mark.integration

EVALUATED_SPEAKERS, TRAINING_SPEAKERS = range(12), range(12, 16)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """`own` is in Common Voice's layout, and `extra` has one linked subdirectory per speaker."""
    directory = tmp_path_factory.mktemp("private")
    project = Project.create(directory / "author")
    clips = [
        synthesize_clip(speaker, index) for speaker in EVALUATED_SPEAKERS for index in range(4)
    ]
    write_corpus("common-voice", project.root / "data/raw/own", clips)
    (project.root / "data/raw/extra").mkdir()
    for speaker in TRAINING_SPEAKERS:
        (speaker_directory := directory / f"speaker{speaker}").mkdir()
        (project.root / "data/raw/extra" / speaker_directory.name).symlink_to(speaker_directory)
        for index in range(3):
            write_recording(speaker_directory, speaker, index)
    checkpoint = save_stub_checkpoint("xlsr", directory / "stub")
    revision = compute_directory_checksum(checkpoint)
    with project.edit_params() as params:
        params["corpora"]["own"].update(
            studies=["fairness"], variables={"gender": {}}, knn_tokens=4
        )
        params["finetuning"]["corpora"]["extra"] = {"sample": None}
        schedule = {
            name: dict(phase) for name, phase in params["run"]["finetuning"]["schedule"].items()
        }
        for phase in schedule.values():
            phase.update(steps=2, batch=2, validate_every=2)
        schedule["warm_up"].update(validation_utterances=4, decoder_width=16, xvector_width=8)
        params["profiles"]["mine"] = {
            "name": "mine", "recordings": "data/raw", "generated": [], "downloaded": [],
            "corpora": ["own"], "aligner": "pocketsphinx",
            "encoders": {"stub": {"model": str(checkpoint), "revision": revision}},
            "finetuning": {
                "train_on": ["extra"], "evaluate_on": ["own"], "encoders": ["stub"],
                "runs": ["ctc"], "schedule": schedule,
            },
        }  # fmt: skip
    project.commit_all()
    project.run_script("reproduce", "mine", "--pair", "own-stub", "--discard-embeddings")
    project.run_script("reproduce", "mine")
    return project


def write_recording(directory, speaker, index):
    clip = synthesize_clip(speaker, index)
    soundfile.write(directory / f"{speaker}-{index}.wav", clip.wave, 16_000)
    (directory / f"{speaker}-{index}.lab").write_text(clip.text)


def test_finetuning_runs_through_dvc_without_base_embeddings(project):
    results = project.root / "data/results/mine"
    assert pd.read_csv(results / "training/stub-ctc/schedule.csv").speakers.item() == 4
    actions = pd.read_csv(results / "finetuning/actions.csv").set_index("measure")
    assert actions.change.movement > 0
    assert set(pd.read_csv(results / "finetuning/recognition.csv").run) == {"ctc"}
    assert "stub-ctc" in set(pd.read_csv(results / "summary.csv").encoder)
    assert [path.name for path in project.root.glob("data/mine/embeddings/*/*/")] == ["stub-ctc"]
    assert "Pairs: 2 current. Tables: current." in project.run_script("status", "mine")


def test_private_outputs_reach_the_store_but_not_git(project):
    changes = project.run("git", "status", "--porcelain", "--untracked-files=all").split()[1::2]
    assert [path for path in changes if not path.startswith("data/code/")] == ["dvc.lock"]
    project.commit_all()
    project.run_script("push", "mine")
    clone = project.create_clone(project.root.with_name("reviewer"))
    assert not (clone.root / "data/results/mine").exists()
    clone.run_script("pull", "mine", "--allow-missing")
    for path in ("data/results/mine/summary.csv", "data/mine/probes/own/stub/speaker_f1.parquet"):
        assert (clone.root / path).read_bytes() == (project.root / path).read_bytes()
    clone.run_script("status", "mine")


def test_no_stage_depends_on_a_linked_corpus_directory(project):
    assert not re.search(r"path: data/raw", (project.root / "dvc.lock").read_text())


def test_touched_recording_reruns_only_reading(project):
    next(project.root.glob("data/raw/own/**/*.mp3")).touch()
    output = project.run_script("reproduce", "mine")
    assert list_executed_stages(output) == {"list_files", "read_private"}


def test_recording_added_under_linked_subdirectory_outdates_manifest(project):
    write_recording(project.root.with_name("speaker12"), 12, 3)
    status = project.run_script("status", "mine", status=1)
    assert re.search(r"own-stub +current\nown-stub-ctc +stale", status)
