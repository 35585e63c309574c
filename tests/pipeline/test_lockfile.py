"""Rejection of tables that dvc.lock does not record."""

import shutil
from pathlib import Path

import pytest

from phonoprobe.errors import UserError
from phonoprobe.pipeline.lockfile import check_results
from phonoprobe.pipeline.stage import read_profile
from phonoprobe.pipeline.stage_graph import StageGraph
from tests.project import ROOT, Project

pytestmark = pytest.mark.integration

PIPELINE = """
vars: [matrices.yaml]
stages:
  tabulate:
    foreach: ${any.profile}
    do:
      cmd: cp -r made/. data/results/demo
      outs:
        - data/results/${item.p}/summary.csv: {cache: false}
        - data/results/${item.p}/study: {cache: false}
"""
REMOVED = "  removed@demo:\n    cmd: x\n    outs: [{path: data/results/demo/old.csv, md5: '0'}]\n"
NAMES = ("summary.csv", "study/a.csv", "study/a/é.csv", "study/a-b.csv")


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("lock"))
    for name in NAMES:
        (project.root / "made" / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / "made" / name).write_text(f"name\n{name}\n", "utf-8")
    (project.root / "data/results/demo").mkdir(parents=True)
    (project.root / "dvc.yaml").write_text(PIPELINE)
    for name in (".gitattributes", "params.yaml", "matrices.yaml"):
        shutil.copyfile(ROOT / name, project.root / name)
    project.run("sh", "-c", "git init --quiet && dvc init --quiet && dvc repro")
    with (project.root / "dvc.lock").open("a") as lock:
        lock.write(REMOVED)
    project.commit_all()
    return project


@pytest.fixture(autouse=True)
def clone(author, tmp_path, monkeypatch):
    """A clone made with line-ending conversion enabled."""
    author.run("git", "clone", "--quiet", "--config", "core.autocrlf=true", ".", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def check_profile(name):
    check_results(StageGraph(read_profile(name)), Path("data/results", name))


def test_check_results_accepts_fresh_clone():
    Path("data/results/demo/study/.DS_Store").touch()
    check_profile("demo")
    with pytest.raises(UserError, match="no results for 'open'"):
        check_profile("open")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("summary.csv", "edited", "summary.csv has changed"),
        ("summary.csv", None, "summary.csv is missing"),
        ("study/a/é.csv", "edited", "study has changed"),
        ("study/a.csv", None, "study has changed"),
        ("study/new.csv", "added", "study has changed"),
        ("new.csv", "added", "new.csv was written by no stage"),
    ],
)
def test_check_results_names_any_change(name, text, message):
    path = Path("data/results/demo", name)
    path.write_text(text) if text else path.unlink()
    with pytest.raises(UserError, match=f"git checkout.*\n  - data/results/demo/{message}$"):
        check_profile("demo")
