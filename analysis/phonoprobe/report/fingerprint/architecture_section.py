"""The report sections that compare Transformers with Conformers."""

from functools import partial
from pathlib import Path

from phonoprobe.io.tables import read_csvs
from phonoprobe.report.fingerprint import architecture_figures, comparison_tables
from phonoprobe.report.fingerprint.depth_answers import describe_architecture_test
from phonoprobe.report.fingerprint.feature_cells import format_feature_rankings
from phonoprobe.report.fingerprint.peak_figures import HOLLOW_MARKER_NOTE, find_chance_level_peaks
from phonoprobe.report.markdown import ReportSection, escape_markdown
from phonoprobe.report.style import read_group_styles
from phonoprobe.report.templating import render_macro

_render_text = partial(render_macro, "fingerprint/architectures")


def build_architecture_section(results_directory: Path) -> ReportSection:
    """State whether the architectures differ, with the table of their mean peaks."""
    section = ReportSection("fingerprint-architectures")
    tables = read_csvs(results_directory / "fingerprint")
    if "peaks" not in tables or tables["peaks"].architecture.nunique() < 2:
        return section
    section.add_heading("Do Transformers and Conformers differ?")
    tests = tables["tests"][tables["tests"].comparison == comparison_tables.MAIN_COMPARISON]
    answer = describe_architecture_test(tables)
    section.add_paragraph(
        _render_text("summary", answer=answer, peaks=tables["peaks"], tests=tests)
    )
    if table := comparison_tables.build_comparison_tables(tables).get("tests"):
        section.add_table(*table, "fingerprint/tests")
    return section


def build_architecture_details_section(results_directory: Path) -> ReportSection:
    """Report the other statistics and Figures 1 to 3 of Roll et al. for the measured encoders."""
    section = ReportSection("fingerprint-architecture-details")
    tables = read_csvs(results_directory / "fingerprint")
    if "peaks" not in tables:
        return section
    tests, peaks = tables["tests"], tables["peaks"]
    section.add_heading("Transformers and Conformers")
    section.add_paragraph("Mean peak positions, from the earliest:")
    section.add_bullets(format_feature_rankings(tables["means"]))
    section.add_paragraph("Mean peak strengths, from the highest:")
    section.add_bullets(format_feature_rankings(tables["mean_strengths"], descending=True))
    hollow = find_chance_level_peaks(tables["fingerprints"])
    plot = partial(architecture_figures.plot_mean_peaks, tables["means"], peaks, hollow)
    # A CustomEncoder's architecture may be neither of the two that these figures show.
    has_known_architecture = peaks.architecture.isin(["transformer", "conformer"]).any()
    if has_known_architecture:
        caption = _render_text("means", note=HOLLOW_MARKER_NOTE)
        section.add_figure("fingerprint-means", plot, caption)
    if has_known_architecture and "trajectories" in tables:
        plot = partial(architecture_figures.plot_trajectories, tables["trajectories"])
        section.add_figure("fingerprint-trajectories", plot, _render_text("trajectories"))
    for name, (rows, caption) in comparison_tables.build_comparison_tables(tables).items():
        if name != "tests" and (name != "robustness" or tests.p.notna().any()):
            section.add_table(
                rows, caption, f"fingerprint/{comparison_tables.SOURCES.get(name, name)}"
            )
    if reasons := comparison_tables.describe_skipped_tests(tables):
        section.add_paragraph("These were not run.")
        section.add_bullets(map(escape_markdown, reasons))
    if "tsne" in tables:
        points, styles = tables["tsne"], read_group_styles(results_directory)
        plot = partial(architecture_figures.plot_tsne_projections, points, styles)
        section.add_figure("fingerprint-tsne", plot, _render_text("tsne", points=points))
    return section
