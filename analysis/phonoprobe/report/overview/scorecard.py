"""Page one of an audit: a verdict, a chart, a table, and a next step for each finding."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from phonoprobe.io.tables import read_csv, read_csvs
from phonoprobe.report.fairness.report_data import is_audit
from phonoprobe.report.markdown import (
    MISSING,
    ReportSection,
    escape_markdown,
    format_estimate,
    format_number,
)
from phonoprobe.report.style import create_panels, get_short_names, read_encoder_styles, wrap_label
from phonoprobe.report.templating import render_macro

GROUP_KEYS = ["variable", "group"]
KEYS = ["encoder", *GROUP_KEYS]
RATE_COLUMNS = [*KEYS, "verdict", "speakers", "wer_ratio", "insertion_rate_difference"]
MAX_ROW_COUNT, MIN_GROUP_COUNT, MAX_STEP_COUNT, LISTED_WORD_COUNT = 12, 3, 4, 3
BAR_LENGTH, LABEL_LENGTH = 24, 22  # characters
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----")
CAUSES = {
    "bias": "bias", "variance": "variance", "both": "bias and variance",
    "none": "neither bias nor variance", "underpowered": "too little data",
    "confounded": "speech not comparable", "": "not measured",
}  # fmt: skip
STATUS_LABELS = {
    "equivalent": "no gap", "inconclusive": "gap uncertain", "better": "served better",
    "confounded": CAUSES["confounded"],
}  # fmt: skip

render_text = partial(render_macro, "overview/scorecard")


class Scorecard:
    """The content of page one, from a directory of result tables.

    Attributes:
        rows: A row per system and compared group. `status` is the verdict on its word error rate
            or, for a system without transcripts, on its probe's F1.
        shown_rows: The rows of the groups with the largest gaps, and of their reference groups.
    """

    def __init__(self, results_directory: Path) -> None:
        summary = read_csv(results_directory / "summary.csv")
        tables = read_csvs(results_directory / "recognition")
        if (comparison_path := results_directory / "comparison.csv").is_file():
            tables["comparison"] = read_csv(comparison_path)
        names = get_short_names(n for t in (summary, *tables.values()) for n in t.encoder)
        for table in (summary, *tables.values()):
            for column in table.columns.intersection(["encoder", "baseline"]):
                table[column] = table[column].map(names)
        styles = read_encoder_styles(results_directory)
        self.colors = {names[name]: styles[name]["color"] for name in names if name in styles}
        self.tables = tables
        table = _add_status(summary, tables.get("rates", pd.DataFrame(columns=RATE_COLUMNS)))
        self.rows = table[table.status != ""]
        is_compared = table.groupby(GROUP_KEYS).status.transform("max") != ""
        self.skipped = table[~is_compared].drop_duplicates(GROUP_KEYS)
        shown = _select_largest_gaps(self.rows)
        labels = shown.group + " (" + shown.variable.str.replace("_", " ") + ")"
        self.shown_rows = shown.assign(
            label=labels if shown.variable.nunique() > 1 else shown.group
        )
        self.measure = "wer" if self.rows.wer.notna().any() else "macro_f1"

    def list_records(self, name: str, query: str = "encoder != ''") -> list[dict]:
        """Return the rows of the recognition table `name` that match `query`, if it exists."""
        return self.tables[name].query(query).to_dict("records") if name in self.tables else []

    def format_verdict(self) -> str:
        """Return the one-sentence verdict, as Markdown."""
        findings = {
            status: [
                {"variable": variable, "reference": reference, "rows": rows}
                for (variable, reference), rows in table.groupby(
                    ["variable", "reference"], sort=False
                )
            ]
            for status, table in self.rows.groupby("status")
        }
        return render_text(
            "verdict",
            findings=findings,
            system_count=self.rows.encoder.nunique(),
            changes=self.list_records("changes"),
            regressions=self.list_records("comparison", "verdict == 'worse'"),
        )

    def list_cells(self) -> list[dict[str, str]]:
        """Return the table's rows as plain text."""
        cells = []
        for _, row in self.shown_rows.iterrows():
            gap = format_estimate(row, "wer_difference", "+.1f", 100)
            if pd.isna(row.wer) and pd.notna(row.f1_difference):
                gap = f"{format_estimate(row, 'f1_difference', '+.1f', 100)} in sound score"
            cause = CAUSES[row.diagnosis] if row.status == "worse" else None
            cells.append({
                "Group": row.label,
                **({"System": row.encoder} if self.rows.encoder.nunique() > 1 else {}),
                "Speakers": f"{row.speakers:,.0f}",
                "Word error rate": format_number(row.wer, ".1%"),
                "Gap": "reference" if row.status == "reference" else gap,
                "Cause": cause or STATUS_LABELS.get(row.status, MISSING),
            })  # fmt: skip
        return cells

    def format_definitions(self) -> str:
        """Return the overall error rates, and the definitions of the terms that the table uses."""
        return render_text(
            "definitions",
            systems=self.list_records("systems"),
            rows=self.shown_rows,
            omitted_count=(
                self.rows.groupby(GROUP_KEYS).ngroups - self.shown_rows.groupby(GROUP_KEYS).ngroups
            ),
        )

    def list_next_steps(self) -> list[str]:
        """Return a Markdown item per finding, and per reason why groups were not compared."""
        regressions = pd.DataFrame(self.list_records("comparison", "verdict == 'worse'"))
        steps = [
            render_text("regression_step", rows=rows)
            for _, rows in (regressions.groupby("encoder") if len(regressions) else ())
        ]
        worse = self.rows[self.rows.status == "worse"].sort_values("deficit", ascending=False)
        groups = list(worse.groupby(GROUP_KEYS, sort=False))
        for _, rows in groups[:MAX_STEP_COUNT]:
            causes = {
                diagnosis: list(table.encoder)
                for diagnosis, table in rows.groupby("diagnosis", sort=False)
            }
            row = rows.iloc[0]
            words = self._list_words(row)
            steps.append(render_text("gap_step", row=row, rows=rows, causes=causes, words=words))
        if remaining := [group for (_, group), _ in groups[MAX_STEP_COUNT:]]:
            steps.append(render_text("remaining_step", groups=remaining))
        is_finding = self.rows.groupby(GROUP_KEYS).status.transform("max") == "worse"
        if len(uncertain := self.rows[(self.rows.status == "inconclusive") & ~is_finding]):
            steps.append(render_text("uncertain_step", groups=list(uncertain.group.unique())))
        if len(confounded := self.rows[self.rows.status == "confounded"]):
            steps.append(render_text("confounded_step", groups=list(confounded.group)))
        steps += [
            render_text("skipped_step", reason=reason, groups=list(rows.group.unique()))
            for reason, rows in self.skipped.groupby("reason")
        ]
        return steps

    def _list_words(self, row: pd.Series) -> list[str]:
        """Return the transcript words that add most to the gap in `row`."""
        words = [
            record["word"]
            for record in self.list_records("words", "error_type != 'insertion'")
            if all(record[key] == row[key] for key in KEYS)
        ]
        return list(dict.fromkeys(words))[:LISTED_WORD_COUNT]

    def format_terminal_markdown(self) -> str:
        """Return the scorecard as CommonMark with a pipe table, and the chart as text."""
        blocks = [f"**{self.format_verdict()}**", self.format_definitions()]
        if cells := self.list_cells():
            lines = [list(map(escape_markdown, row.values())) for row in cells]
            lines[:0] = [list(cells[0]), ["---"] * len(cells[0])]
            blocks += [self._draw_bars(), "\n".join(f"| {' | '.join(n)} |" for n in lines)]
        if steps := self.list_next_steps():
            blocks += ["**Next steps**", "\n".join(f"- {step}" for step in steps)]
        return "\n\n".join(filter(None, blocks))

    def _draw_bars(self) -> str:
        rows = self.shown_rows.dropna(subset=self.measure)
        lines = [render_text("chart_title", measure=self.measure)]
        for _, row in rows.iterrows():
            labels = [" ".join(text.split())[:LABEL_LENGTH] for text in (row.group, row.encoder)]
            bar = "█" * round(BAR_LENGTH * row[self.measure] / (rows[self.measure].max() or 1))
            widths = [min(rows[key].str.len().max(), LABEL_LENGTH) for key in ("group", "encoder")]
            columns = "  ".join(map(str.ljust, labels, widths))
            lines.append(f"{columns}  {bar} {100 * row[self.measure]:.1f}")
        return "\n".join(f"    {line}" for line in lines)


def _add_status(summary: pd.DataFrame, rates: pd.DataFrame) -> pd.DataFrame:
    """Join `rates` to `summary`, and add `status` (empty if not compared) and `deficit`."""
    rates = rates[RATE_COLUMNS].astype(dict.fromkeys(KEYS, "str"))
    table = summary.merge(
        rates, how="left", on=KEYS, suffixes=("_probed", "")
    ).copy()  # defragmented
    table["speakers"] = table.speakers.fillna(table.speakers_probed)
    table["diagnosis"] = table.diagnosis.astype("str").fillna("").replace("reference", "")
    status = pd.Series("inconclusive", table.index, dtype="str").case_when([
        (table.wer.notna(), table.verdict.astype("str")),
        (table.best_layer.isna(), ""),
        (table.group == table.reference, "reference"),
        (table.diagnosis == "confounded", "confounded"),
        (table.f1_difference_high < 0, "worse"),
        (table.f1_difference_low > 0, "better"),
        (table.diagnosis == "none", "equivalent"),
    ])  # fmt: skip
    return table.assign(status=status, deficit=table.wer_difference.fillna(-table.f1_difference))


def _select_largest_gaps(rows: pd.DataFrame) -> pd.DataFrame:
    """Return about `MAX_ROW_COUNT` of `rows` by group: findings first, with reference groups."""
    max_count = max(MIN_GROUP_COUNT, MAX_ROW_COUNT // max(rows.encoder.nunique(), 1))
    gaps = rows[rows.status != "reference"].assign(is_worse=lambda table: table.status == "worse")
    selected: dict[tuple[str, str], None] = {}
    for row in gaps.sort_values(["is_worse", "deficit"], ascending=False).itertuples():
        pair = dict.fromkeys([(row.variable, row.reference), (row.variable, row.group)])
        if len(selected | pair) <= max_count:
            selected |= pair
    variables = [variable for variable, _ in selected]
    keys = sorted(selected, key=lambda key: variables.index(key[0]))
    return pd.DataFrame(keys, columns=GROUP_KEYS, dtype="str").merge(rows)


def plot_scorecard(rows: pd.DataFrame, measure: str, colors: dict[str, str]) -> Figure:
    """Plot a bar with an interval for each group and system. Each system has its own hatch."""
    indices, groups = pd.factorize(rows.label)
    systems = rows.assign(y=indices).groupby("encoder", sort=False)
    figure, grid = create_panels(1, 1, len(groups) * max(0.25, 0.15 * len(systems)))
    axes, height = grid[0, 0], 0.8 / len(systems)
    for index, (system, table) in enumerate(systems):
        y = table.y - 0.4 + height * (index + 0.5)
        style = {"color": colors[system], "hatch": HATCHES[index % len(HATCHES)], "label": system}
        axes.barh(y, 100 * table[measure], height, edgecolor="white", **style)
        bounds = 100 * table[f"{measure}_low"], 100 * table[f"{measure}_high"]
        axes.hlines(y, *bounds, color="black", linewidth=0.8)
    axes.set_yticks(np.arange(len(groups)), [wrap_label(group, 34) for group in groups])
    axes.set(xlabel=render_text("chart_title", measure=measure), ylim=(len(groups) - 0.5, -0.5))
    names = [wrap_label(name, 34) for name in rows.encoder.unique()]
    figure.legend(axes.containers, names, loc="outside upper center", ncols=3)
    return figure


def build_scorecard_section(results_directory: Path) -> ReportSection:
    """Build the scorecard. It is empty outside an audit."""
    section = ReportSection("scorecard")
    if not is_audit(results_directory):
        return section
    scorecard = Scorecard(results_directory)
    section.add_paragraph(f"**{scorecard.format_verdict()}**")
    section.add_paragraph(scorecard.format_definitions())
    if cells := scorecard.list_cells():
        rows = scorecard.shown_rows.dropna(subset=scorecard.measure)
        plot = partial(plot_scorecard, rows, scorecard.measure, scorecard.colors)
        section.add_figure("scorecard", plot, render_text("chart_caption"))
        section.add_table(cells, render_text("table_caption"), "summary")
    if steps := scorecard.list_next_steps():
        section.add_paragraph("**Next steps**")
        section.add_bullets(steps)
    return section
