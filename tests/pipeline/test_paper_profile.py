"""The `paper` profile, on generated corpora in the real layouts and random stub encoders."""

import re

import pandas as pd
import pytest

from phonoprobe.config.profile import NO_FINETUNING
from phonoprobe.encoders.checkpoint import compute_directory_checksum
from tests.corpora.fixtures import write_corpus
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.project import Project
from tests.speech import synthesize_clip

# One of the profile's encoders from each family, and the stub that replaces it.
STUB_FAMILIES = {
    "wavlm-large": "wavlm-large",
    "xlsr-53": "xlsr",
    "decoar2": "decoar2",
    "whisper-medium": "whisper",
    "hubert-large": "hubert",
    "phi-4-multimodal": "phi4-microsoft",
    "wav2vec2-conformer": "wav2vec2-conformer",
    "canary-qwen": "canary-qwen",
    "parakeet-tdt": "nemo-parakeet",
    "granite-speech": "granite",
    "loquacious": "loquacious",
}
FINETUNED = ["wavlm-large", "xlsr-53", "decoar2", "whisper-medium"]  # Herron et al.'s families
RUNS = ["ctc", "det-dat"]
SPEAKERS = {"sonos": 84, "common-voice": 16}  # the other corpora have 12


pytestmark = pytest.mark.integration


@pytest.fixture
def project(tmp_path):
    project = Project.create(tmp_path / "a clone")
    project.replace_text("params.yaml", "run: *demo", "run: *paper")
    return project


def test_check_says_how_to_obtain_missing_corpora(project):
    output = project.run_script("dvc", "repro", status=255, HF_HUB_OFFLINE="1")
    with project.edit_params() as params:
        for name in params["run"]["corpora"]:
            assert f"data/raw/{name} is missing. {params['corpora'][name]['obtain']}" in output
    assert "nvidia/canary-1b" in output


def install_stubs(project, params, encoders):
    """Generate the profile's corpora, and replace each of `encoders` with a stub."""
    profile = params["run"]
    profile["aligner"] = "pocketsphinx"  # MFA has an environment and tests of its own
    params["corpora"]["sonos"]["knn_tokens"] = 4
    for name in profile["corpora"]:
        speakers, sentences = SPEAKERS.get(name, 12), 4 if name == "sonos" else 3
        clips = [synthesize_clip(s, n) for s in range(speakers) for n in range(sentences)]
        write_corpus(name, project.root / "data/raw" / name, clips)
    entries = {}
    for name in encoders:
        directory, entry = f"data/models/{name}", profile["encoders"][name]
        revision = compute_directory_checksum(
            save_stub_checkpoint(STUB_FAMILIES[name], project.root / directory)
        )
        options = {} if isinstance(entry, str) else dict(entry)
        entries[name] = options | {"model": directory, "revision": revision}
    profile["encoders"] = entries


def reproduce_paper(project):
    project.run_script()
    results = project.root / "data/results/paper"
    summary = pd.read_csv(results / "summary.csv").query("corpus == 'sonos'")
    assert set(summary.variable) == {"gender", "age", "dialect", "ethnicity"}
    assert summary.macro_f1.notna().all()
    return results, summary


@pytest.mark.slow
def test_paper_profile_runs_every_corpus(project):
    with project.edit_params() as params:
        params["run"]["finetuning"] = NO_FINETUNING.model_dump()
        install_stubs(project, params, ["wavlm-large"])
    results, _ = reproduce_paper(project)
    assert len(pd.read_csv(results / "inputs/corpora.csv")) == 8
    assert pd.read_csv(results / "fingerprint/curves.csv").corpus.nunique() == 7


@pytest.mark.slow
def test_paper_profile_runs_every_family_with_finetuning(project):
    with project.edit_params() as params:
        profile = params["run"]
        profile["corpora"] = ["sonos", "common-voice"]
        params["corpora"]["common-voice"]["sample"]["speakers"] = 12  # four are left to train on
        params["finetuning"]["corpora"]["common-voice"]["sample"]["min_utterances"] = 3
        profile["finetuning"].update(encoders=FINETUNED, runs=RUNS)
        schedule = profile["finetuning"]["schedule"]
        for phase in schedule.values():
            phase.update(steps=2, batch=2, validate_every=2)
        schedule["warm_up"].update(validation_utterances=4, decoder_width=16, xvector_width=8)
        install_stubs(project, params, STUB_FAMILIES)
    results, summary = reproduce_paper(project)
    variants = {f"{encoder}-{run}" for encoder in FINETUNED for run in RUNS}
    assert set(summary.encoder) == variants | {f"data/models/{name}" for name in FINETUNED}
    for variant in variants:
        assert pd.read_csv(results / "training" / variant / "schedule.csv").speakers.item() == 4
    assert len(pd.read_csv(results / "fingerprint/peaks.csv")) == 9
    html = (project.root / "report/paper/index.html").read_text()
    for number in (3, 4, 6, 8, 9, 11, 12, 13):
        assert re.search(rf"Herron et al\.,\s+Figure\s+{number}\)", html)
