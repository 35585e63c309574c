"""The committed tables follow from the committed scores, and the README from the tables."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML

from phonoprobe.config.params import load_yaml
from phonoprobe.pipeline.aggregation import TABLE_WRITERS, write_result_tables
from phonoprobe.pipeline.configuration import read_configuration
from phonoprobe.pipeline.lockfile import check_results
from phonoprobe.pipeline.paths import REFERENCE_PEAKS_PATH, ProfilePaths
from phonoprobe.pipeline.reproduction import ProfileState
from phonoprobe.pipeline.stage import open_profile, read_profile
from phonoprobe.pipeline.verification import verify_results
from phonoprobe.report.overview.headline_section import build_headline_section
from tests.project import ROOT, Project

PROFILES = ("demo", "open")


def create_clone(directory, profile):
    """Commit the scores and tables of `profile`, with the pairs that its tables record."""
    for name in ("dvc.yaml", "dvc.lock", f"data/{profile}", f"data/results/{profile}"):
        ignore = shutil.ignore_patterns(".*", "recordings", "embeddings", "checkpoints")
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=ignore)
        else:
            shutil.copyfile(ROOT / name, directory / name)
    params = load_yaml(ROOT / "params.yaml")
    recorded = load_yaml(ROOT / "dvc.lock")["stages"][f"describe@{profile}"]["params"]
    run = recorded["params.yaml"][f"profiles.{profile}"]
    YAML().dump(params | {"profiles": {profile: run}, "run": run}, directory / "params.yaml")
    clone = Project(directory)
    clone.run("git", "init", "--quiet")
    clone.commit_all()


@pytest.mark.parametrize("profile", PROFILES)
def test_committed_tables_follow_from_committed_scores(profile, tmp_path, monkeypatch):
    create_clone(tmp_path, profile)
    monkeypatch.chdir(tmp_path)
    configuration, paths = read_configuration(profile), open_profile(profile)
    for table_set in TABLE_WRITERS:
        write_result_tables(table_set, configuration, paths)
    result = verify_results(profile, "HEAD")
    assert result.mismatches == []
    assert result.tables - result.rewritten == len(list(paths.results.glob("training/*/*")))


def test_verify_reports_altered_score(tmp_path, monkeypatch):
    create_clone(tmp_path, "demo")
    monkeypatch.chdir(tmp_path)
    directory = Path("data/demo/knn/control/whisper-tiny")
    distances = pd.read_parquet(directory / "distances.parquet")
    distances.loc[0, "knn"] += 1
    distances.to_parquet(directory / "distances.parquet")
    assert verify_results("demo", "HEAD").mismatches == [
        f"{directory}: these scores differ from dvc.lock"
    ]


@pytest.mark.parametrize("profile", PROFILES)
def test_committed_outputs_match_lock_and_code(profile, monkeypatch):
    monkeypatch.chdir(ROOT)
    state = ProfileState(read_profile(profile))
    check_results(state.graph, state.paths.results)  # raises on a mismatch
    pair_states = set(state.get_pair_states().values())
    assert "current" in pair_states and "stale" not in pair_states


def test_reference_peaks_are_those_of_open():
    peaks_path = ProfilePaths(ROOT, "open").results / "fingerprint/peaks.csv"
    assert (ROOT / REFERENCE_PEAKS_PATH).read_text() == peaks_path.read_text()


def test_readme_findings_are_those_of_the_report():
    """The list must equal page one's, and the rest of its section must have no other number."""
    readme = (ROOT / "README.md").read_text()
    section = re.search(r"^## Findings\n(.*?)^## ", readme, re.MULTILINE | re.DOTALL)[1]
    lead, findings = build_headline_section(ProfilePaths(ROOT, "open").results).blocks[:2]
    findings = findings.replace("\\", "")
    assert findings in section
    number_pattern = r"(?<![\w.])\d[\d.,]*\d|(?<![\w.])\d"
    numbers = set(re.findall(number_pattern, section.replace(findings, "")))
    assert numbers <= set(re.findall(number_pattern, lead))
