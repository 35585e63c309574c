import re
import shutil

import pytest

from phonoprobe.errors import UserError
from phonoprobe.report import build
from phonoprobe.report.build import render_report
from phonoprobe.report.markdown import ReportSection
from phonoprobe.report.quarto import find_quarto_error
from phonoprobe.report.style import create_panels
from tests.project import ROOT

DEMO = ROOT / "data/results/demo"


def plot_empty_panel():
    return create_panels(1, 1, 1)[0]


def build_sample_section(results_directory):
    section = ReportSection("sample")
    section.add_table(
        ({"Row": n, "Text": "= #panic() $ ` @ <a>"} for n in range(200)), "Long.", "fairness/gaps"
    )
    section.add_figure("Empty panel", plot_empty_panel, "Empty.")
    return section


@pytest.fixture
def sample_project(tmp_path, monkeypatch):
    """Replace the report with one that has a 200-row table and one figure."""
    project = tmp_path / "project"
    shutil.copytree(ROOT / "paper", project / "paper", ignore=shutil.ignore_patterns("_*"))
    shutil.copy(ROOT / "_quarto.yml", project)
    (project / "paper/index.qmd").write_text('::: {generated="sample"}\n:::\n')
    monkeypatch.setattr(build, "PROJECT_DIRECTORY", project)
    monkeypatch.setattr(build, "SECTION_BUILDERS", [build_sample_section])


@pytest.fixture
def broken_quarto(tmp_path, monkeypatch):
    """Put a `quarto` on the PATH that prints its version but cannot render."""
    script = tmp_path / "quarto"
    script.write_text('#!/bin/sh\n[ "$1" = --version ] && exit 0\necho "no deno" >&2\nexit 127\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.integration
def test_render_report_breaks_long_table_across_pdf_pages(sample_project, tmp_path):
    files = render_report(DEMO, tmp_path / "work")
    assert 4 <= len(re.findall(rb"/Type\s*/Page\b", files.pdf.read_bytes())) <= 6
    assert "#panic() $ ` @ &lt;a&gt;" in files.html.read_text()
    assert 'href="../../data/results/demo/fairness/gaps.csv"' in files.html.read_text()


def test_render_report_without_quarto_replaces_previous_output(sample_project, tmp_path):
    stale_paths = [tmp_path / "report/paper/index.pdf", tmp_path / "paper/_generated/figures/a.svg"]
    for path in stale_paths:
        path.parent.mkdir(parents=True)
        path.touch()
    files = render_report(DEMO, tmp_path, run_quarto=False)
    assert [path.name for path in files.figures] == ["empty-panel.svg"]
    assert "<svg" in files.figures[0].read_text()
    assert files.html is None and files.pdf is None
    assert not any(path.exists() for path in stale_paths)


def test_render_report_raises_quarto_error(sample_project, broken_quarto, tmp_path):
    with pytest.raises(UserError, match="no deno"):
        render_report(DEMO, tmp_path / "work")


def test_render_report_rejects_missing_results(tmp_path):
    with pytest.raises(UserError, match=r"has no summary\.csv"):
        render_report(tmp_path / "results", tmp_path / "work")


@pytest.mark.integration
def test_find_quarto_error_accepts_working_installation():
    assert find_quarto_error() is None


def test_find_quarto_error_reports_missing_helper_program(broken_quarto):
    assert find_quarto_error().endswith("status 127:\nno deno")


def test_find_quarto_error_reports_missing_executable(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "not on the PATH" in find_quarto_error()
