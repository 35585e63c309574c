"""The verdicts on fine-tuning, and the changes by layer (Herron et al., Figures 8 and 9)."""

from functools import partial

import pandas as pd

from phonoprobe.report.finetuning.run_figures import (
    plot_gain_changes,
    plot_knn_changes,
    plot_paired_changes,
)
from phonoprobe.report.finetuning.run_results import (
    COMPARISON_LABELS,
    RUN_STYLES,
    FinetuningResults,
    get_comparison_labels,
    list_runs,
    render_text,
)
from phonoprobe.report.markdown import (
    ReportSection,
    escape_markdown,
    format_column_name,
    format_estimate,
    format_number,
    paginate_items,
)

MEASURE_LABELS = {"gain": "In-domain gain", "f1_gap": "F1 gap", "knn_ratio": "KNN ratio (log)"}
TEST_COLUMNS = {"Two-sample, p": "change_p", "Two-sample, q": "change_q", "Paired, q": "paired_q"}


def add_verdicts(section: ReportSection, results: FinetuningResults) -> None:
    """Add the decision rule, and each group's paired changes with their verdicts."""
    section.add_heading("What changed for each group")
    section.add_paragraph(render_text("verdict_method", rule=results.tables["settings"].iloc[0]))
    for pair, rows in results.iter_pairs("verdicts"):
        labels = get_comparison_labels(rows, include_reseeded=True)
        styles = {label: RUN_STYLES[run] for run, label in labels.items()}
        rows, group_keys = rows.assign(label=rows.run.map(labels)), rows.variable + rows.group
        for page in paginate_items(group_keys.unique(), 12):
            plot = partial(plot_paired_changes, rows[group_keys.isin(page)], MEASURE_LABELS, styles)
            caption = render_text("paired_changes_caption", pair=pair)
            section.add_figure(f"paired-changes-{pair}", plot, caption)
        for run, label in get_comparison_labels(rows).items():
            section.add_table(
                (_format_verdict_row(row) for _, row in rows[rows.run == run].iterrows()),
                render_text("verdicts_caption", comparison=label, pair=pair),
                "finetuning/verdicts",
            )


def _format_verdict_row(row: pd.Series) -> dict[str, object]:
    return {
        "Variable": format_column_name(row.variable),
        "Group": row.group,
        "Layer": row.layer,
        "Measure": MEASURE_LABELS[row.measure],
        "Before": format_number(row.before, "+.3f"),
        "Change": format_estimate(row, "change"),
        "Noise floor": format_number(row.floor),
        "Verdict": row.verdict,
    }


def add_layer_changes(section: ReportSection, results: FinetuningResults) -> None:
    """Add the paper's Figures 8 and 9, and the number of significant tests."""
    section.add_heading("Changes layer by layer")
    section.add_paragraph(render_text("layer_changes_method"))
    for pair, rows in results.iter_pairs("changes"):
        _add_rejection_counts(section, pair, rows, results.tables["settings"].alpha.item())
        labels = get_comparison_labels(rows)
        for variable, table in rows.groupby("variable", sort=False):
            scope = f"{pair}, by {escape_markdown(format_column_name(variable))}"
            styles = results.get_group_styles(table.corpus.iloc[0], variable)
            gains = table[table.measure == "gain"]
            for page in paginate_items(list(styles), 6):
                plot = partial(plot_gain_changes, gains, labels, page, styles)
                caption = render_text("gain_changes_caption", scope=scope)
                section.add_figure(f"gain-changes-{scope}", plot, caption)
            if (table.measure == "knn").any():
                plot = partial(plot_knn_changes, table, labels, styles)
                caption = render_text("knn_changes_caption", scope=scope)
                section.add_figure(f"knn-changes-{scope}", plot, caption)
            else:
                section.add_paragraph(render_text("knn_unmeasured", scope=scope))


def _add_rejection_counts(
    section: ReportSection, pair: str, rows: pd.DataFrame, alpha: float
) -> None:
    masks = {
        "In-domain gain": (rows.measure == "gain") & (rows.trained_on == rows.group),
        "Relative KNN distance": rows.measure == "knn_relative",
    }
    section.add_table(
        (
            {"Comparison": label, "Measure": measure, "Tests": len(tests)}
            | {header: (tests[column] < alpha).sum() for header, column in TEST_COLUMNS.items()}
            for run, label in COMPARISON_LABELS.items()
            for measure, mask in masks.items()
            if len(tests := rows[mask & (rows.run == run)])
        ),
        render_text("rejections_caption", pair=pair, alpha=alpha, runs=list_runs(rows)),
        "finetuning/changes",
    )
