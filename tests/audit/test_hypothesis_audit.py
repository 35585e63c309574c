"""Audits of hypothesis columns: the scorecard, the regression gate, and what they publish."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import phonoprobe
from phonoprobe.audit.redaction import POOLED_GROUP, Redactor, find_withheld_labels
from phonoprobe.audit.request import shorten_checkpoint_paths
from phonoprobe.cli.app import app
from phonoprobe.io.output_directory import OutputDirectory
from phonoprobe.report import quarto
from tests.audit.published_text import find_leaks

WORDS = ["please", "call", "stella", "ask", "her", "to", "bring", "these", "things", "home"]


@pytest.fixture(autouse=True)
def missing_quarto(monkeypatch):
    monkeypatch.setattr(quarto, "find_quarto_error", lambda: "it is disabled")


@pytest.fixture
def table_path(tmp_path):
    """Synthetic transcripts, with no audio column. `New` deletes 30% of the words of "south"."""
    rng, rows = np.random.default_rng(0), []
    for index, region in enumerate(["north"] * 14 + ["south"] * 12 + ["MARKER-region"]):
        labels = {
            "speaker": f"MARKER-id{index}",
            "name": f"MARKER-name{index // 2}",
            "contact": f"MARKER{index % 2}@example.org",
            "region": region,
            "gender": "FM"[index % 2],
        }
        for _ in range(10):
            old = [word for word in WORDS if rng.random() > 0.05]
            new = [word for word in old if region != "south" or rng.random() > 0.3]
            texts = {"text": " ".join(WORDS), "old": " ".join(old), "New": " ".join(new)}
            rows.append({"utterance": f"MARKER-utterance{len(rows)}"} | labels | texts)
    pd.DataFrame(rows).to_csv(tmp_path / "transcripts.csv", index=False)
    return tmp_path / "transcripts.csv"


def test_audit_prints_only_json_and_fails_gate_without_leaks(table_path, tmp_path):
    arguments = ["audit", str(table_path), "--out", str(tmp_path / "audit"), "--json"]
    arguments += ["--hypothesis", "old", "--hypothesis", "New", "--baseline", "old"]
    arguments += ["--by", "region", "--by", "name", "--by", "contact", "--by", "region+gender"]
    result = CliRunner().invoke(app, [*arguments, "--max-regression", "20"])
    assert result.exit_code == 1, result.output
    record = json.loads(result.stdout)
    assert not record["passed"]
    assert "south" in {row["group"] for row in record["regressions"]}
    assert all(row["group"].startswith("south") for row in record["regressions"])
    assert "south speakers are served worse than north speakers by New" in record["verdict"]
    markers = ["MARKER", str(tmp_path)]
    assert not any(marker in result.stdout for marker in markers)
    assert find_leaks(tmp_path / "audit", markers) == []
    summary = pd.DataFrame(record["summary"]).set_index(["encoder", "variable", "group"])
    assert summary.speakers["old", "name", POOLED_GROUP] == 27
    assert summary.speakers["old", "contact", "(group 1)"] == 14
    assert summary.wer["New", "region", "south"] == pytest.approx(1 - 0.95 * 0.7, abs=0.04)
    assert "MARKER-utterance" in (tmp_path / "audit/private/worst_recordings.csv").read_text()
    assert CliRunner().invoke(app, [*arguments, "--max-regression", "50"]).exit_code == 0


def test_run_audit_skips_identifying_columns_and_removes_earlier_leaks(table_path, tmp_path):
    directory = tmp_path / "audit"
    (tmp_path / "leak").write_text("MARKER")
    names = ["tables/fairness/example.csv", "figures/f1-name.svg", "report.html", "summary.csv"]
    OutputDirectory(directory, []).copy_files(dict.fromkeys(names, tmp_path / "leak"))
    (directory / "tables/fairness/user.csv").write_text("user content")
    result = phonoprobe.run_audit(table_path, None, None, directory, hypotheses="New")
    assert set(result.summary.variable) == {"region", "gender"}
    assert result.passed and result.comparison.empty
    assert "Next steps" in result.findings
    assert "Word error rate" in result.plot().axes[0].get_xlabel()
    assert find_leaks(directory, ["MARKER"]) == []
    assert (directory / "tables/fairness/user.csv").read_text() == "user content"


def test_run_audit_without_variables_reports_overall_rate(table_path, tmp_path):
    pd.read_csv(table_path)[["speaker", "text", "old"]].to_csv(table_path, index=False)
    result = phonoprobe.run_audit(table_path, None, None, tmp_path / "audit", hypotheses="old")
    assert result.verdict == "No speaker groups could be compared."
    assert "% for old" in result.findings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hypotheses": "absent"}, "'absent' is not a column"),
        ({"baseline": "absent"}, "must name one of the audited systems: old, New"),
        ({"hypotheses": "old", "baseline": "old"}, "needs a second"),
        ({"max_regression": 1}, "needs --baseline"),
        ({"baseline": "old", "max_regression": float("nan")}, "0 or more"),
        ({"by": "gender+absent"}, "no speaker column"),
        ({"probes": "region"}, "needs an --encoder"),
    ],
)
def test_run_audit_rejects_invalid_options(table_path, tmp_path, options, message):
    options = {"by": "region", "hypotheses": ["old", "New"]} | options
    with pytest.raises(phonoprobe.UserError, match=message):
        phonoprobe.run_audit(table_path, [], output_directory=tmp_path / "audit", **options)
    assert not (tmp_path / "audit").exists()


def test_shorten_checkpoint_paths_keeps_equal_base_names_apart():
    labels = ["/data/a/final", "/data/b/final", "../best", "openai/whisper-tiny"]
    expected = {"/data/a/final": "a/final", "/data/b/final": "b/final", "../best": "best"}
    assert shorten_checkpoint_paths(labels, []) == expected


def test_redactor_withholds_labels_in_reasons_and_parameters(tmp_path):
    tables = {
        "left_out": {
            "variable": ["age"], "group": "adult", "reason": "excluded: name is Ann", "speakers": 1
        },
        "tasks": {"reason": ["it takes two name classes (found: Ann 1, Bob 1)"]},
        "parameters": {"key": ["corpora.own.variables.gender.exclude.name"], "value": '["ann"]'},
    }  # fmt: skip
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
    withheld = find_withheld_labels(pd.DataFrame({"speaker": "1", "name": ["Ann", "Bob"]}), 6)
    Redactor(withheld, {}).copy_tables(tmp_path, tmp_path / "public")
    assert len(list((tmp_path / "public").iterdir())) == 3
    assert find_leaks(tmp_path / "public", ["Ann", "ann", "Bob"]) == []
