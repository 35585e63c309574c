"""Build the report from a directory of result tables."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from phonoprobe.config.params import PROJECT_DIRECTORY
from phonoprobe.errors import UserError
from phonoprobe.report.claims import cross_study_section, verdict_sections
from phonoprobe.report.fairness import diagnosis_sections, group_section, layer_sections
from phonoprobe.report.fairness.diagnosis_answer import build_diagnosis_answer_section
from phonoprobe.report.fairness.report_data import is_audit
from phonoprobe.report.figure_files import Plotter, write_figures
from phonoprobe.report.finetuning import finetuning_sections
from phonoprobe.report.fingerprint import architecture_section, depth_answers
from phonoprobe.report.fingerprint.control_section import build_fingerprint_controls_section
from phonoprobe.report.fingerprint.peak_sections import (
    build_fingerprint_details_section,
    build_fingerprint_section,
)
from phonoprobe.report.fingerprint.published_section import build_published_section
from phonoprobe.report.markdown import TABLE_LINK_PATTERN, ReportSection
from phonoprobe.report.overview import finding_sections, input_sections, provenance_section
from phonoprobe.report.overview.headline_section import build_headline_section
from phonoprobe.report.overview.scorecard import build_scorecard_section
from phonoprobe.report.quarto import GENERATED_DIRECTORY, render_documents
from phonoprobe.report.recognition import error_answers, error_sections
from phonoprobe.report.style import FALLBACK_FONTS

# Each takes the results directory. paper/ includes a section with `::: {generated="NAME"}`.
SECTION_BUILDERS: tuple[Callable[[Path], ReportSection], ...] = (
    build_scorecard_section,
    build_headline_section,
    finding_sections.build_findings_section,
    input_sections.build_inputs_section,
    error_answers.build_recognition_answer_section,
    error_sections.build_recognition_section,
    error_answers.build_error_geometry_section,
    build_diagnosis_answer_section,
    diagnosis_sections.build_diagnosis_section,
    finetuning_sections.build_finetuning_answer_section,
    finetuning_sections.build_finetuning_section,
    depth_answers.build_depth_answer_section,
    build_fingerprint_section,
    architecture_section.build_architecture_section,
    depth_answers.build_predictions_section,
    cross_study_section.build_cross_study_section,
    verdict_sections.build_claims_section,
    verdict_sections.build_recomputed_claims_section,
    input_sections.build_limitations_section,
    group_section.build_groups_section,
    diagnosis_sections.build_diagnosis_details_section,
    layer_sections.build_fairness_overview_section,
    layer_sections.build_fairness_layers_section,
    error_sections.build_recognition_details_section,
    finetuning_sections.build_finetuning_details_section,
    build_fingerprint_details_section,
    architecture_section.build_architecture_details_section,
    cross_study_section.build_cross_study_details_section,
    build_fingerprint_controls_section,
    verdict_sections.build_claim_details_section,
    build_published_section,
    provenance_section.build_provenance_section,
)
# The sections of paper/_transcripts.qmd, the report of an audit without encoders.
TRANSCRIPT_SECTION_BUILDERS = (
    build_scorecard_section,
    error_answers.build_recognition_answer_section,
    error_sections.build_recognition_section,
    error_answers.build_error_geometry_section,
    error_sections.build_recognition_details_section,
)
RESULTS_PATH_IN_PROJECT = "data/results"
FRONT_MATTER_PATTERN = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)


@dataclass(frozen=True)
class ReportFiles:
    """Paths of a rendered report. `html` and `pdf` are None if Quarto was not run."""

    figures: list[Path]
    html: Path | None = None
    pdf: Path | None = None


def write_sections(results_directory: Path, output_directory: Path) -> list[Path]:
    """Replace `output_directory` with one Markdown file per section and one SVG per figure.

    Also copies the fallback fonts there, for Typst. Returns the paths of the figures.
    """
    has_encoders = not _is_transcript_audit(results_directory)
    for name in ("summary.csv", "claims/tested.csv") if has_encoders else ():
        if not (results_directory / name).is_file():
            raise UserError(f"{results_directory} has no {name}. Run `dvc repro` first.")
    builders = SECTION_BUILDERS if has_encoders else TRANSCRIPT_SECTION_BUILDERS
    sections = [build_section(results_directory) for build_section in builders]
    shutil.rmtree(output_directory / "fonts", ignore_errors=True)
    (output_directory / "fonts").mkdir(parents=True)
    for font_path in FALLBACK_FONTS.values():
        shutil.copyfile(font_path, output_directory / "fonts" / font_path.name)
    for path in output_directory.glob("*.md"):
        path.unlink()
    plotters: dict[str, Plotter] = {}
    for section in sections:
        markdown = _resolve_table_links("\n\n".join(section.blocks) + "\n", results_directory)
        (output_directory / f"{section.name}.md").write_text(markdown, "utf-8")
        plotters |= section.figures
    return write_figures(plotters, output_directory / "figures")


def _resolve_table_links(markdown: str, results_directory: Path) -> str:
    """Make the links to tables relative to the HTML file, in an audit's directory or a checkout."""

    def format_link(match: re.Match[str]) -> str:
        if is_audit(results_directory):
            return f"]({'tables/' * ('/' in match[1])}{match[1]})"
        return f"](../../{RESULTS_PATH_IN_PROJECT}/{results_directory.name}/{match[1]})"

    return TABLE_LINK_PATTERN.sub(format_link, markdown)


def _is_transcript_audit(results_directory: Path) -> bool:
    return is_audit(results_directory) and not (results_directory / "inputs").exists()


def _select_audit_document(sources: Path, results_directory: Path) -> None:
    """Replace index.qmd with _transcripts.qmd or, in an audit of encoders, only its title."""
    text = (sources / "_transcripts.qmd").read_text("utf-8")
    if not _is_transcript_audit(results_directory):
        body = FRONT_MATTER_PATTERN.sub("", (sources / "index.qmd").read_text("utf-8"))
        text = FRONT_MATTER_PATTERN.findall(text)[0] + body
    (sources / "index.qmd").write_text(text, "utf-8")


def render_report(
    results_directory: Path, work_directory: Path, *, run_quarto: bool = True
) -> ReportFiles:
    """Render a results directory to SVG figures, HTML and PDF.

    Args:
        results_directory: Contains `summary.csv` and one subdirectory of tables per study. If it
            is named `audit`, the report lists every encoder and omits the papers' claims.
        work_directory: Its `_quarto.yml`, `paper/` and `report/` are replaced.
        run_quarto: If false, only the Markdown sections and the figures are written.

    Raises:
        UserError: If the result tables are missing or Quarto fails.
    """
    sources = work_directory / "paper"
    for directory in (sources, work_directory / "report"):
        shutil.rmtree(directory, ignore_errors=True)
    ignore = shutil.ignore_patterns("_generated")
    shutil.copytree(PROJECT_DIRECTORY / "paper", sources, ignore=ignore)
    if is_audit(results_directory):
        _select_audit_document(sources, results_directory)
    figures = write_sections(results_directory, work_directory / GENERATED_DIRECTORY)
    if not run_quarto:
        return ReportFiles(figures)
    shutil.copyfile(PROJECT_DIRECTORY / "_quarto.yml", work_directory / "_quarto.yml")
    return ReportFiles(figures, *render_documents(work_directory))
