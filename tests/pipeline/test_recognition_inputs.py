import pandas as pd
import pytest

from phonoprobe.alignment.utterance_alignment import TRANSCRIPT_MISMATCH
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.store import HYPOTHESES_FILE_NAME
from phonoprobe.io.tables import read_csv, write_parquets
from phonoprobe.pipeline.aggregation import write_result_tables
from phonoprobe.pipeline.configuration import read_configuration
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.pipeline.recognition_inputs import join_speaker_geometry, score_corpus_recognition
from phonoprobe.studies.fairness.speaker_groups import Variable
from tests.project import ROOT
from tests.studies.recognition.simulated_errors import create_corpus, create_groups

GROUPS = create_groups(12, 12)
UTTERANCES, HYPOTHESES = create_corpus(GROUPS)


@pytest.fixture
def configuration(monkeypatch):
    monkeypatch.chdir(ROOT)
    configuration = read_configuration("demo")
    variables = {"planted": Variable(reference="g1"), "planted+gender": Variable()}
    configuration.corpora["control"] = configuration.corpora["control"].model_copy(
        update={"variables": variables}
    )
    return configuration


@pytest.fixture
def paths(tmp_path):
    paths = ProfilePaths(tmp_path, "demo")
    speakers = GROUPS[["speaker"]].assign(planted=GROUPS.group, gender=["female", "male"] * 12)
    Manifest(UTTERANCES, speakers).save(paths.manifests / "control")
    return paths


def test_score_corpus_recognition_needs_only_a_manifest(configuration, paths):
    rates = score_corpus_recognition(configuration, paths, "control", {"vendor": HYPOTHESES}).rates
    assert list(rates.group) == ["g1", "g0", "g0 + female", "g0 + male", "g1 + female", "g1 + male"]
    assert rates.wer_difference[1] == pytest.approx(-2 / 8)


def test_recognition_writer_scores_stored_hypotheses_without_mismatches(configuration, paths):
    (directory := paths.metadata / "control" / "whisper-tiny").mkdir(parents=True)
    HYPOTHESES.to_parquet(directory / HYPOTHESES_FILE_NAME)
    write_parquets(
        {"dropped": UTTERANCES[:1].assign(reason=TRANSCRIPT_MISMATCH)}, paths.alignments / "control"
    )
    write_result_tables("recognition", configuration, paths)
    systems = read_csv(paths.results / "recognition/systems.csv")
    assert systems.set_index("encoder").utterances.to_dict() == {"openai/whisper-tiny": 47}
    (directory / HYPOTHESES_FILE_NAME).unlink()
    write_result_tables("recognition", configuration, paths)
    assert [path.name for path in (paths.results / "recognition").iterdir()] == [".placeholder"]


def test_join_speaker_geometry_uses_the_balanced_probe_and_mean_distance():
    scores = pd.DataFrame(
        {
            "variable": "v",
            "layer": 0,
            "speaker": list("aab"),
            "trained_on": ["", "g0", ""],
            "f1": [0.9, 0.1, 0.8],
        }
    )
    distances = pd.DataFrame({"layer": 0, "speaker": "a", "phone": ["S", "T"], "knn": [1.0, 3.0]})
    geometry = join_speaker_geometry(scores, distances).fillna(-1)
    assert geometry[["speaker", "f1", "knn"]].to_numpy().tolist() == [["a", 0.9, 2], ["b", 0.8, -1]]
