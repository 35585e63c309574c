"""The appendix on compared groups, excluded speakers and dropped speech."""

from pathlib import Path

import pandas as pd

from phonoprobe.report.fairness.report_data import (
    FairnessReportData,
    get_row_labels,
    render_fairness_text,
    select_encoders,
)
from phonoprobe.report.markdown import (
    MISSING,
    ReportSection,
    format_column_name,
    format_truncated_list,
)


def build_groups_section(results_directory: Path) -> ReportSection:
    """Build up to three tables per corpus."""
    section, data = ReportSection("groups"), FairnessReportData(results_directory)
    all_groups = pd.concat([data.select_rows("groups"), data.select_rows("left_out")])
    if all_groups.empty:
        section.add_paragraph("No speaker groups were formed.")
        return section
    for corpus in all_groups.corpus.unique():
        groups = data.select_rows("groups", corpus=corpus)
        if len(groups):
            _add_group_table(section, data, corpus, groups)
        _add_exclusion_table(section, corpus, data.select_rows("left_out", corpus=corpus))
        if len(groups):
            drops = data.select_rows("losses", corpus=corpus).merge(groups[["variable", "group"]])
            _add_drop_table(section, corpus, drops)
    return section


def _add_group_table(
    section: ReportSection, data: FairnessReportData, corpus: str, groups: pd.DataFrame
) -> None:
    rows = []
    for group in groups.itertuples():
        key = {"corpus": corpus, "variable": group.variable, "group": group.group}
        knn_speakers = data.select_rows("knn_speakers", **key)
        outliers = select_encoders(data.select_rows("outliers", **key), data.released_encoders)
        cells = {
            "Variable": format_column_name(group.variable),
            "Group": group.group + (" (reference)" if group.group == group.reference else ""),
            "Speakers": group.speakers,
            "Female": group.female if groups.female.any() else MISSING,
            "Training speakers": group.training_speakers,
            "KNN speakers": knn_speakers.measured.iloc[0] if len(knn_speakers) else 0,
            "Words dropped": f"{group.words_lost / (group.words + group.words_lost):.2%}",
            "Outliers removed": f"{outliers.removed.mean():.2%}",
        }
        rows.append(cells)
    samples = data.select_rows("knn_samples", corpus=corpus, variable="").to_dict("records")
    caption = render_fairness_text("groups_caption", corpus=corpus, samples=samples)
    section.add_table(rows, caption, "fairness/groups")


def _add_exclusion_table(section: ReportSection, corpus: str, excluded: pd.DataFrame) -> None:
    rows = []
    for (variable, reason), groups in excluded.groupby(["variable", "reason"], sort=False):
        by_size = groups.nlargest(len(groups), "speakers").itertuples()
        labels = [f"{row.group or 'no label'} ({row.speakers})" for row in by_size]
        rows.append(
            {"Variable": format_column_name(variable), "Reason": reason}
            | {"Speakers": groups.speakers.sum(), "Groups": format_truncated_list(labels, 6)}
        )
    if rows:
        section.add_table(
            rows, render_fairness_text("exclusions_caption", corpus=corpus), "fairness/left_out"
        )
    else:
        section.add_paragraph(render_fairness_text("no_exclusions", corpus=corpus))


def _add_drop_table(section: ReportSection, corpus: str, drops: pd.DataFrame) -> None:
    columns = ("reason", "speakers", "utterances", "words")
    rows = [
        get_row_labels(row) | {column.title(): row[column] for column in columns}
        for _, row in drops.iterrows()
    ]
    if rows:
        section.add_table(
            rows, render_fairness_text("drops_caption", corpus=corpus), "fairness/losses"
        )
    else:
        section.add_paragraph(render_fairness_text("no_drops", corpus=corpus))
