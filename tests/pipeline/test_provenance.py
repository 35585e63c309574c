"""The record of what produced a profile's results."""

import socket

import pandas as pd
import pytest

from phonoprobe.config.params import load_yaml
from phonoprobe.io.tables import write_csvs, write_parquets
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.host import describe_commit
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.pipeline.provenance import build_provenance_tables
from tests.project import ROOT, Project

MODEL_PATH = "/home/someone/models/mine"


@pytest.fixture
def build_tables(tmp_path):
    params = load_yaml(ROOT / "params.yaml")
    params["run"] = profile = params["profiles"]["open"]
    profile.update(corpora=["speechocean762"], public=False, downloaded=["speechocean762"])
    profile.update(encoders={"wav2vec2-base": MODEL_PATH}, mlp_layers={})
    profile["finetuning"]["evaluate_on"] = ["speechocean762"]
    paths = ProfilePaths(tmp_path, "open")
    encoder = {"encoder": MODEL_PATH, "revision": "007", "precision": "float32"}
    write_csvs({"encoders": pd.DataFrame([encoder])}, paths.results / "inputs")

    def build_for_checksums(checksums="ab"):
        for directory in (
            paths.manifests / "speechocean762",
            paths.training_manifests / "speechocean762-train",
        ):
            write_parquets({"utterances": pd.DataFrame({"checksum": list(checksums)})}, directory)
        return build_provenance_tables(Configuration.model_validate(params), paths)

    return build_for_checksums


def test_provenance_covers_one_profile_without_paths_or_host_name(build_tables, tmp_path):
    tables = build_tables()
    parameters = dict(tables["parameters"].values)
    assert parameters["knn.k"] == "3"
    assert parameters["profiles.open.encoders.wav2vec2-base.model"] == '"mine"'
    assert tables["encoders"].values.tolist() == [["mine", "007", "float32"]]
    assert tables["corpora"].commit.str[:7].tolist() == ["613968e", ""]
    assert dict(tables["packages"].values)["pandas"] == pd.__version__
    text = "".join(table.to_csv() for table in tables.values())
    for excluded in ("someone", "profiles.demo", "corpora.sonos", "OpenSLR", str(tmp_path)):
        assert excluded not in text
    assert socket.gethostname() not in tables["run"].value.tolist()


def test_corpus_checksum_depends_only_on_recordings(build_tables):
    first, reordered, other = (build_tables(c)["corpora"].checksum[0] for c in ("ab", "ba", "ax"))
    assert first == reordered != other


def test_describe_commit_reports_own_repository_and_edits(tmp_path):
    outer, project = Project(tmp_path), Project(tmp_path / "project")
    project.root.mkdir()
    (project.root / "params.yaml").touch()
    outer.run("git", "init", "--quiet")
    outer.commit_all()
    assert describe_commit(project.root) == "not in Git"
    project.run("git", "init", "--quiet")
    project.commit_all()
    head = project.run("git", "rev-parse", "HEAD").strip()
    (project.root / "dvc.lock").touch()
    assert describe_commit(project.root) == head
    (project.root / "dvc.yaml").touch()
    assert describe_commit(project.root) == f"{head} with changes"
