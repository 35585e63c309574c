"""Sections with the layer-wise tables and figures of Herron et al., computed on this run's data."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from phonoprobe.report.fairness import layer_figures, phoneme_figures
from phonoprobe.report.fairness.diagnosis_figures import plot_speaker_tokens
from phonoprobe.report.fairness.report_data import (
    FairnessReportData,
    render_fairness_text,
    select_encoders,
)
from phonoprobe.report.markdown import ReportSection, format_column_name, paginate_items
from phonoprobe.report.style import Styles
from phonoprobe.studies.claims.row_selection import (
    list_recognition_encoders,
    list_self_supervised_encoders,
)

# Limits that keep one figure legible.
MAX_ROWS, MAX_COLUMNS, MAX_PANELS, MAX_LINES = 4, 6, 3, 8
HEATMAP_SCALES = {"f1": ("F1", 1), "knn": ("KNN distance", None)}  # label, upper limit


def build_fairness_overview_section(results_directory: Path) -> ReportSection:
    """Build a table of gaps per corpus, and a figure per variable with all encoders."""
    section, data = ReportSection("fairness-overview"), FairnessReportData(results_directory)
    for corpus in data.compared_rows.corpus.unique():
        gaps = select_encoders(data.select_rows("gaps", corpus=corpus), data.released_encoders)
        cells = [_format_gap_cells(*item) for item in gaps.groupby("encoder", sort=False)]
        caption = render_fairness_text("gaps_caption", corpus=corpus)
        section.add_table(cells, caption, "fairness/gaps")
    for key, groups in data.iter_variables():
        f1 = data.select_rows("f1", **key)
        for arguments in _paginate_panels(data, f1, data.released_encoders, groups, MAX_LINES):
            _add_figure(section, "overview", key, partial(layer_figures.plot_overview, *arguments))
    return section


def build_fairness_layers_section(results_directory: Path) -> ReportSection:
    """Build the appendix of layer-wise figures; empty if no groups were compared."""
    section, data = ReportSection("fairness-layers"), FairnessReportData(results_directory)
    if data.compared_rows.empty:
        return section
    compared = set(data.compared_rows.encoder)
    pretrained = [name for name in list_self_supervised_encoders(data.encoders) if name in compared]
    recognizers = [name for name in list_recognition_encoders(data.encoders) if name in compared]
    # A CustomEncoder, whose training objective is unknown, is plotted with the recognizers.
    custom_encoders = data.encoders.query("training == 'unknown'").encoder
    recognizers += [name for name in custom_encoders if name in compared]
    featured_recognizers = _select_featured_encoders(data, recognizers)
    featured_pretrained = _select_featured_encoders(data, pretrained)
    featured = [*featured_recognizers, *featured_pretrained]
    if len(featured) < len(recognizers) + len(pretrained):
        section.add_paragraph(render_fairness_text("featured_encoders", encoders=featured))

    section.add_heading("Phoneme probes")
    _add_heatmaps(section, data, recognizers or pretrained, "f1")
    _add_training_group_figures(section, data, featured_recognizers, first_number=3)
    section.add_heading("KNN distance")
    if data.select_rows("knn").empty:
        section.add_paragraph("There is too little speech per speaker to measure KNN distance.")
    _add_heatmaps(section, data, recognizers or pretrained, "knn")
    _add_relative_knn_figures(section, data, recognizers, number=6)
    _add_knn_detail_figures(section, data, featured_recognizers or featured_pretrained)
    if pretrained:
        section.add_heading("Self-supervised encoders")
        _add_training_group_figures(section, data, featured_pretrained, first_number=11)
        _add_relative_knn_figures(section, data, pretrained, number=13)
    section.add_heading("Results by phoneme")
    _add_phoneme_figures(section, data, featured_recognizers or featured_pretrained)
    return section


def _format_gap_cells(encoder: str, gaps: pd.DataFrame) -> dict[str, str]:
    return {"Encoder": encoder, "Macro F1": f"{gaps.macro_f1.mean():.3f}"} | {
        f"Gap by {format_column_name(row.variable)} (%)": f"{row.gap:.2f}"
        for row in gaps.itertuples()
    }


def _add_figure(
    section: ReportSection,
    name: str,
    key: dict[str, str],
    plot: Callable[[], Figure],
    **caption_arguments: object,
) -> None:
    """Add a figure named after `name` and `key`, captioned by the macro `<name>_caption`."""
    caption = render_fairness_text(f"{name}_caption", **key, **caption_arguments)
    section.add_figure("-".join([name, *key.values()]), plot, caption)


def _paginate_encoders(table: pd.DataFrame, encoders: list[str], max_count: int) -> list[list[str]]:
    """Split those of `encoders` that have rows in `table` into pages, in the table's order."""
    return paginate_items(select_encoders(table, encoders).encoder.unique(), max_count)


def _paginate_panels(
    data: FairnessReportData,
    table: pd.DataFrame,
    encoders: list[str],
    groups: Iterable[str],
    max_encoder_count: int,
) -> Iterator[tuple[pd.DataFrame, list[str], Styles]]:
    """Yield the rows, groups and encoder styles of each figure that has a panel per group."""
    for page in _paginate_encoders(table, encoders, max_encoder_count):
        for page_groups in paginate_items(list(groups), MAX_COLUMNS):
            yield select_encoders(table, page), page_groups, data.encoder_styles


def _select_featured_encoders(data: FairnessReportData, encoders: list[str]) -> list[str]:
    """Return each architecture's encoder with the most corpora, and then the highest F1.

    An audit features all `encoders`.
    """
    if data.is_audit or not encoders:
        return encoders
    gaps = select_encoders(data.select_rows("gaps"), encoders).groupby("encoder")
    ranking = gaps.agg({"corpus": "nunique", "macro_f1": "mean"}).sort_values(
        ["corpus", "macro_f1"]
    )
    architectures = data.encoders.set_index("encoder").architecture
    return list(ranking.groupby(architectures).tail(1).index)


def _find_best_encoder(data: FairnessReportData, corpus: str, encoders: list[str]) -> str:
    gaps = select_encoders(data.select_rows("gaps", corpus=corpus), encoders)
    return str(gaps.groupby("encoder").macro_f1.mean().idxmax())


def _add_heatmaps(
    section: ReportSection, data: FairnessReportData, encoders: list[str], column: str
) -> None:
    measured = select_encoders(data.select_rows("phonemes"), encoders).dropna(subset=column)
    for corpus, table in measured.groupby("corpus", sort=False):
        for page in _paginate_encoders(table, encoders, MAX_COLUMNS):
            rows, scale = select_encoders(table, page), HEATMAP_SCALES[column]
            plot = partial(phoneme_figures.plot_phoneme_heatmaps, rows, column, *scale)
            _add_figure(section, f"{column}_by_phoneme", {"corpus": corpus}, plot)


def _add_training_group_figures(
    section: ReportSection, data: FairnessReportData, encoders: list[str], first_number: int
) -> None:
    """Add Herron et al.'s figure `first_number` (relative F1) and the next one (in-domain gain)."""
    for key, groups in data.iter_variables():
        f1 = data.select_rows("f1", **key)
        views = (
            ("relative", ["", *groups], "F1 minus the mean over groups"),
            ("gain", list(groups), "F1 minus the balanced probe's"),
        )
        for number, (column, training_groups, label) in enumerate(views, first_number):
            for page in _paginate_encoders(f1, encoders, MAX_ROWS):
                for trained_on in paginate_items(training_groups, MAX_COLUMNS):
                    arguments = select_encoders(f1, page), column, trained_on, groups, label
                    plot = partial(layer_figures.plot_f1_by_training_group, *arguments)
                    _add_figure(section, f"{column}_f1", key, plot, number=number)


def _add_relative_knn_figures(
    section: ReportSection, data: FairnessReportData, encoders: list[str], number: int
) -> None:
    for key, groups in data.iter_variables():
        knn = data.select_rows("knn", **key)
        for arguments in _paginate_panels(data, knn, encoders, groups, MAX_LINES):
            plot = partial(layer_figures.plot_relative_knn, *arguments)
            _add_figure(section, "relative_knn", key, plot, number=number)


def _add_knn_detail_figures(
    section: ReportSection, data: FairnessReportData, encoders: list[str]
) -> None:
    for key, groups in data.iter_variables():
        knn = data.select_rows("knn", **key)
        if select_encoders(knn, encoders).empty:
            continue
        phonemes = data.select_rows("phonemes", **key).dropna(subset="knn")
        best_encoder = _find_best_encoder(data, key["corpus"], encoders)
        tables = select_encoders(phonemes, [best_encoder]), select_encoders(knn, [best_encoder])
        for page_groups in paginate_items(list(groups), MAX_COLUMNS):
            plot = partial(phoneme_figures.plot_phoneme_knn, *tables, page_groups)
            _add_figure(section, "phoneme_knn", key, plot, encoder=best_encoder)
        correlations = data.select_rows("correlations", **key)
        for page in _paginate_encoders(correlations, encoders, MAX_PANELS):
            tables = select_encoders(phonemes, page), select_encoders(correlations, page)
            plot = partial(phoneme_figures.plot_knn_against_f1, *tables, groups)
            _add_figure(section, "knn_against_f1", key, plot)
    examples = select_encoders(data.select_rows("example"), encoders)
    for corpus in examples.get("corpus", pd.Series()).unique():
        best_encoder = _find_best_encoder(data, corpus, encoders)
        tokens = data.select_rows("example", corpus=corpus, encoder=best_encoder)
        plot = partial(plot_speaker_tokens, tokens)
        _add_figure(section, "speaker_panels", {"corpus": corpus}, plot, token=tokens.iloc[0])


def _add_phoneme_figures(
    section: ReportSection, data: FairnessReportData, encoders: list[str]
) -> None:
    for key, groups in data.iter_variables():
        gains = data.select_rows("phoneme_gains", **key)
        for arguments in _paginate_panels(data, gains, encoders, groups, MAX_COLUMNS):
            plot = partial(phoneme_figures.plot_phoneme_gains, *arguments)
            _add_figure(section, "phoneme_gains", key, plot)
        separability = data.select_rows("separability", **key)
        for page in _paginate_encoders(separability, encoders, MAX_PANELS):
            rows = select_encoders(separability, page)
            plot = partial(phoneme_figures.plot_separability, rows, len(groups))
            _add_figure(section, "separability", key, plot)
