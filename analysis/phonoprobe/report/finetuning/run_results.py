"""The fine-tuning result tables, with the labels and styles that the report gives to runs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.io.tables import concatenate_tables, read_csv, read_csvs
from phonoprobe.report.markdown import escape_markdown
from phonoprobe.report.style import (
    GREY,
    Styles,
    assign_line_styles,
    get_short_names,
    read_group_styles,
)
from phonoprobe.report.templating import render_macro
from phonoprobe.studies.finetuning_effects.run_comparisons import BASELINES, RESEEDED

RUN_LABELS = {
    "pretrained": "Pretrained", "ctc": "CTC", "det-dat": "DET/DAT", "contrastive": "Contrastive",
    RESEEDED: "Second seed",
}  # fmt: skip
COMPARISON_LABELS = {
    "det-dat": "DET/DAT against CTC", "contrastive": "Contrastive against CTC",
    "ctc": "CTC against pretrained", RESEEDED: "Second seed against CTC",
}  # fmt: skip
RUN_STYLES = {**assign_line_styles(COMPARISON_LABELS), RESEEDED: {"color": GREY, "linestyle": "-"}}

render_text = partial(render_macro, "finetuning/finetuning")


class FinetuningResults:
    """The effect and training tables by name. In all of them, `encoder` is the base encoder."""

    def __init__(self, results_directory: Path) -> None:
        encoders = read_csv(results_directory / "inputs" / "encoders.csv")
        training_tables = (
            {name: table.assign(encoder=variant.base, run=variant.run, variant=variant.encoder)}
            for variant in encoders[encoders.run.isin(BASELINES)].itertuples()
            for name, table in read_csvs(results_directory / "training" / variant.encoder).items()
        )
        self.tables = read_csvs(results_directory / "finetuning")
        self.tables |= concatenate_tables(training_tables)
        short_names = get_short_names(encoders.encoder)
        for table in self.tables.values():
            if "encoder" in table:
                table["encoder"] = table.encoder.map(short_names)
        self._group_styles = read_group_styles(results_directory)

    def get_group_styles(self, corpus: str, variable: str) -> Styles:
        """Return the report-wide styles of a variable's groups, with the reference first."""
        rows = self.tables["verdicts"]
        groups = rows.group[(rows.corpus == corpus) & (rows.variable == variable)]
        return {group: self._group_styles[group] for group in groups}

    def iter_pairs(self, table_name: str) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield the Markdown "<encoder> on <corpus>" and its rows, if the table exists."""
        if table_name in self.tables:
            for keys, rows in self.tables[table_name].groupby(["encoder", "corpus"], sort=False):
                yield " on ".join(map(escape_markdown, keys)), rows


def list_runs(rows: pd.DataFrame) -> list[str]:
    """Return the runs in `rows`, in the order of `BASELINES`."""
    return [run for run in BASELINES if run in set(rows.run)]


def get_comparison_labels(rows: pd.DataFrame, include_reseeded: bool = False) -> dict[str, str]:
    """Return the entries of `COMPARISON_LABELS` for the runs in `rows`."""
    runs = set(rows.run) if include_reseeded else set(rows.run) - {RESEEDED}
    return {run: label for run, label in COMPARISON_LABELS.items() if run in runs}
