"""Load the fairness study's result tables with display names and plot styles."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.io.tables import read_csv, read_csvs
from phonoprobe.report.markdown import format_column_name
from phonoprobe.report.style import Styles, get_short_names, read_encoder_styles, read_group_styles
from phonoprobe.report.templating import render_macro
from phonoprobe.studies.claims.row_selection import select_released_encoders

render_fairness_text = partial(render_macro, "fairness/fairness")


def is_audit(results_directory: Path) -> bool:
    """Return whether `phonoprobe audit` wrote the results, which it does in a directory `audit`."""
    return results_directory.name == "audit"


class FairnessReportData:
    """The tables of `inputs/`, `fairness/` and `summary.csv`, with short encoder names.

    Attributes:
        released_encoders: The encoders that are not fine-tuned variants.
        compared_rows: The summary rows of groups that were compared, including reference groups.
        diagnosed_rows: `compared_rows` of released encoders, excluding reference groups.
        pooled_gaps: The gaps averaged over the released encoders.
    """

    def __init__(self, results_directory: Path) -> None:
        self.tables = read_csvs(results_directory / "inputs")
        summary = read_csv(results_directory / "summary.csv")
        # An audit's summary also has its hypothesis columns, which have no embeddings.
        is_encoder = summary.encoder.isin(self.tables["encoders"].encoder)
        self.summary = self.tables["summary"] = summary[is_encoder].reset_index(drop=True)
        self.tables |= read_csvs(results_directory / "fairness")
        self.corpora, self.encoders = self.tables["corpora"], self.tables["encoders"]
        self.short_names = get_short_names(self.encoders.encoder)
        self.encoders["base"] = self.encoders.base.map(self.short_names)
        for table in self.tables.values():
            if "encoder" in table:
                table["encoder"] = table.encoder.map(self.short_names)
        self.released_encoders = list(select_released_encoders(self.encoders).encoder)
        self.compared_rows = self.summary[self.summary.best_layer.notna()]
        released_rows = select_encoders(self.compared_rows, self.released_encoders)
        self.diagnosed_rows = released_rows[released_rows.diagnosis != "reference"]
        self.settings = self.tables["settings"].iloc[0]
        self.pooled_gaps = read_csv(results_directory / "claims" / "pooled_gaps.csv")
        self.is_audit = is_audit(results_directory)
        self._group_styles = read_group_styles(results_directory)
        styles = read_encoder_styles(results_directory)
        self.encoder_styles = {self.short_names.get(n, n): style for n, style in styles.items()}

    def select_rows(self, name: str, **values: str) -> pd.DataFrame:
        """Return the rows of table `name` whose columns equal `values`; empty if it is absent."""
        table = self.tables.get(name, pd.DataFrame(columns=["encoder", *values]))
        return table[(table[list(values)] == pd.Series(values, dtype="str")).all(axis=1)]

    def iter_variables(self) -> Iterator[tuple[dict[str, str], Styles]]:
        """Yield each comparison's key (`corpus` and `variable`) and the styles of its groups."""
        comparisons = self.compared_rows.groupby(["corpus", "variable"], sort=False)
        for (corpus, variable), rows in comparisons:
            styles = {group: self._group_styles[group] for group in rows.group}
            yield {"corpus": corpus, "variable": variable}, styles


def select_encoders(table: pd.DataFrame, encoders: list[str]) -> pd.DataFrame:
    """Return the rows of `table` that belong to `encoders`."""
    return table[table.encoder.isin(encoders)]


def get_row_labels(row: pd.Series) -> dict[str, object]:
    """Return the table cells that identify a row by its variable and group."""
    return {"Variable": format_column_name(row.variable), "Group": row.group}
