"""`phonoprobe verify` and its tolerances."""

import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from phonoprobe.cli.app import main
from phonoprobe.io.git import run_git
from phonoprobe.io.tables import LABEL_COLUMNS
from phonoprobe.pipeline.tolerances import get_row_tolerances
from phonoprobe.pipeline.verification import compare_files, parse_table

COMMITTED_RESULTS = Path(__file__).parents[2] / "data/results"
RESULTS = Path("data/results/p")
HINT = "Small values can differ on other hardware. --findings compares only the findings.\n"
SUMMARY = "corpus,group,macro_f1,diagnosis\nc,old,0.91,bias\nc,young,0.95,none\n"


@pytest.fixture
def run_verify(tmp_path, monkeypatch, capsys):
    """A function that runs the command in a fresh clone, and returns its exit status and output."""
    monkeypatch.chdir(tmp_path)
    (RESULTS / "provenance").mkdir(parents=True)
    (RESULTS / "summary.csv").write_text(SUMMARY)
    (RESULTS / "provenance/run.csv").write_text("fact,value\ncores,2\n")
    Path("params.yaml").write_text("run: {name: p}")
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init"], ["add", "--all"], [*identity, "commit", "--message", "Results"]):
        run_git(tmp_path, *arguments)
    os.utime(RESULTS / "summary.csv", (0, 0))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["phonoprobe", "verify", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


def create_first_run_marker():
    Path("data/p").mkdir()
    Path("data/p/.first-run").touch()
    os.utime("data/p/.first-run", (100, 100))


def list_mismatches(table_name, committed, rerun, findings_only=False):
    return compare_files(RESULTS / table_name, committed.encode(), rerun.encode(), findings_only)[1]


def test_verify_requires_recomputed_tables(run_verify):
    for prepare_clone in (lambda: None, create_first_run_marker):
        prepare_clone()
        status, output = run_verify()
        assert status == 2
        assert "no rerun to compare" in output
    (RESULTS / "summary.csv").write_text(SUMMARY.replace("0.91", "0.913"))
    (RESULTS / "provenance/run.csv").write_text("fact,value\ncores,64\n")
    status, output = run_verify()
    assert status == 0
    assert "(8 cells) match HEAD" in output


def test_verify_reports_changed_and_extra_tables(run_verify):
    (RESULTS / "summary.csv").write_text(SUMMARY.replace("0.95", "0.96"))
    (RESULTS / "new.csv").write_text("a\n1\n")
    status, output = run_verify("p")
    assert status == 1
    assert "new.csv: is not committed" in output
    assert "macro_f1 differs in 1 of 2 rows, first at line 3 (c, young): 0.96; committed" in output


def test_verify_reports_missing_tables(run_verify):
    shutil.rmtree(RESULTS)
    expected = "The tables of p do not match HEAD:\n  - summary.csv: is missing\n"
    assert run_verify("--findings") == (1, expected)
    assert run_verify() == (1, expected + HINT)


def test_verify_findings_ignores_other_tables(run_verify):
    create_first_run_marker()
    (RESULTS / "summary.csv").write_text(SUMMARY)
    (RESULTS / "new.csv").write_text("a\n1\n")
    assert (run_verify()[0], run_verify("--findings")[0]) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["other"], "contains no tables"), (["--against", "unknown"], "cannot be read")],
)
def test_verify_exits_with_2_on_invalid_arguments(run_verify, arguments, message):
    status, output = run_verify(*arguments)
    assert status == 2
    assert message in output


@pytest.mark.parametrize(
    ("rerun", "expected_columns"),
    [
        ("a,0.94,0.7,1,5,underpowered", []),
        ("a,0.96,0.8,0.95,4,bias", ["macro_f1"]),
        ("a,,0.8,0.95,4,bias", ["macro_f1"]),
        ("a,0.9,0.8,0.95,4,none", ["diagnosis"]),
        ("b,0.9,0.8,0.95,4,bias", ["group"]),
    ],
)
def test_compare_files_checks_findings_against_intervals(rerun, expected_columns):
    header = "group,macro_f1,macro_f1_low,macro_f1_high,best_layer,diagnosis\n"
    committed = header + "a,0.9,0.8,0.95,4,bias"
    mismatches = list_mismatches("summary.csv", committed, header + rerun, findings_only=True)
    assert [mismatch.split()[0] for mismatch in mismatches] == expected_columns


@pytest.mark.parametrize(
    ("table_name", "column", "committed", "accepted", "rejected"),
    [
        ("summary.csv", "macro_f1", "0.9", "0.905", "0.906"),
        ("summary.csv", "macro_f1_high", "1.002", "1.006", "1.009"),
        ("fairness/f1.csv", "f1", "1", "0.996", "0.99"),
        ("fairness/f1.csv", "gain", "0", "-0.004", ""),
        ("fairness/f1.csv", "gain", "", "", "0"),
        ("fairness/f1.csv", "gain", "inf", "inf", "1"),
        ("fairness/knn.csv", "knn", "400", "403.9", "405"),
        ("summary.csv", "knn_relative_low", "1.1", "1.11", "1.12"),
        ("fairness/knn.csv", "relative_q", "1e-9", "0.004", "0.02"),
        ("fingerprint/tests.csv", "t", "2", "2.09", "2.2"),
        ("fairness/gaps.csv", "gap", "2.5", "2.9", "3.1"),
        ("claims/joined_models.csv", "last_gap", "2.5", "2.9", "3.1"),
        ("claims/joined_models.csv", "last_spread", "2.5", "3.4", "3.6"),
        ("fingerprint/peaks.csv", "acoustic", "0.4", "0.415", "0.43"),
        ("summary.csv", "duration_ms", "80.5", "81.2", "82"),
        ("inputs/corpora.csv", "phones", "20000", "20000.0", "20001"),
        ("summary.csv", "best_layer", "4", "4", "5"),
        ("fairness/settings.csv", "alpha", "0.05", "0.050", "0.051"),
        ("summary.csv", "group", "007", "007", "7"),
        ("summary.csv", "diagnosis", "none", "none", "bias"),
        ("undeclared.csv", "f1", "0.9", "0.90", "0.9001"),
    ],
)
def test_compare_files_applies_column_tolerance(table_name, column, committed, accepted, rejected):
    table = f"corpus,{column}\nc,{{}}\n".format
    assert list_mismatches(table_name, table(committed), table(accepted)) == []
    (mismatch,) = list_mismatches(table_name, table(committed), table(rejected))
    assert mismatch.startswith(f"{column} differs")


@pytest.mark.parametrize(
    ("table_name", "key", "unit", "column", "accepted", "rejected"),
    [
        ("claims/tested.csv", "unit", "% of F1", "value", 0.9, 1.1),
        ("claims/tested.csv", "unit", "points of F1", "matched", 0.9, 1.1),
        ("claims/tested.csv", "unit", "% of distance", "high", 1.4, 1.6),
        ("claims/tested.csv", "unit", "AUC", "low", 0.504, 0.51),
        ("claims/tested.csv", "unit", "% of F1", "size", 0.504, 0.51),
        ("claims/joined_tests.csv", "outcome", "best_gap", "conformer", 0.9, 1.1),
    ],
)
def test_compare_files_applies_unit_tolerance(table_name, key, unit, column, accepted, rejected):
    table = f"{key},{column}\npoints of F1,0.7\nr,0.3\n{unit},{{}}\n".format
    assert list_mismatches(table_name, table(0.5), table(accepted)) == []
    (mismatch,) = list_mismatches(table_name, table(0.5), table(rejected))
    assert "in 1 of 3 rows, first at line 4" in mismatch


@pytest.mark.parametrize(("distance", "mismatch_count"), [(403.5, 0), (405.5, 1)])
def test_compare_files_applies_distance_tolerance_among_scores(distance, mismatch_count):
    table = "measure,before\nf1,0.5\nf1,0.6\nknn,{}\n".format
    mismatches = list_mismatches("finetuning/changes.csv", table(400.5), table(distance))
    assert len(mismatches) == mismatch_count


@pytest.mark.parametrize(("position", "mismatch_count"), [(0.75, 0), (0.25, 1)])
def test_compare_files_accepts_peak_inside_interval(position, mismatch_count):
    table = "position,position_low,position_high\n{},0.5,0.8\n".format
    mismatches = list_mismatches("fingerprint/targets.csv", table(0.5), table(position))
    assert len(mismatches) == mismatch_count


@pytest.mark.parametrize(
    ("name", "committed", "rerun", "message"),
    [
        ("t.csv", "a\n1\n2\n", "a\n1\n", "has 1 rows"),
        ("t.csv", "a\n1\n", "b\n1\n", "only one side has a, b"),
        ("t.csv", "a\n1\n", "", "differs"),
        ("t.csv", "a\n1\n", 'a\n"1\n', "cannot be read"),
        ("t.json", '{"c": {"f1": 0.9}}', '{"c": {"f1": 0.8}}', "c.f1 differs: 0.8; committed, 0.9"),
        ("t.json", "{}", '{"f1": 1}', "only one side"),
        ("t.txt", "a", "b", "differs"),
    ],
)
def test_compare_files_reports_structural_differences(name, committed, rerun, message):
    assert list_mismatches(name, committed, committed) == []
    assert message in list_mismatches(name, committed, rerun)[0]


def test_tolerances_cover_every_committed_numeric_column():
    files = [*COMMITTED_RESULTS.rglob("*.csv"), *COMMITTED_RESULTS.rglob("*.json")]
    assert len(files) > 100
    undeclared = []
    for file in (file for file in files if file.parent.name != "provenance"):
        table = parse_table(file, file.read_bytes())
        for column in table.columns.difference(LABEL_COLUMNS):
            numeric_rows = table[pd.to_numeric(table[column], errors="coerce").notna()]
            if None in get_row_tolerances(file, column, numeric_rows):
                undeclared.append(f"{file.relative_to(COMMITTED_RESULTS)}: {column}")
    assert undeclared == []
