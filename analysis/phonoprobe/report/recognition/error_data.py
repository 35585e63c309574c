"""Load the recognition study's result tables with display names and plot styles."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.io.tables import read_csv, read_csvs
from phonoprobe.report.fairness.report_data import is_audit
from phonoprobe.report.style import assign_line_styles, get_short_names, read_encoder_styles
from phonoprobe.report.templating import render_macro

GROUP_KEYS = ["corpus", "encoder", "variable", "group"]
RATE_COLUMNS = ["reference", "verdict", "wer", "wer_difference"]

render_text = partial(render_macro, "recognition/recognition")


class RecognitionReportData:
    """The tables of `recognition/` and comparison.csv, with short system names.

    Attributes:
        variants: The systems that the pipeline fine-tuned. They have their own section.
    """

    def __init__(self, results_directory: Path) -> None:
        self.tables = read_csvs(results_directory / "recognition")
        if (comparison_path := results_directory / "comparison.csv").is_file():
            self.tables["comparison"] = read_csv(comparison_path)
        systems = [name for table in self.tables.values() for name in table.encoder]
        names = get_short_names(systems)
        for table in self.tables.values():
            for column in table.columns.intersection(["encoder", "baseline"]):
                table[column] = table[column].map(names)
        styles = read_encoder_styles(results_directory)
        if not styles.keys() >= names.keys():
            styles = assign_line_styles(names)
        self.styles = {short_name: styles[name] for name, short_name in names.items()}
        self.variants, self.is_audit = set(), is_audit(results_directory)
        encoders = read_csvs(results_directory / "inputs").get("encoders")
        if encoders is not None and not self.is_audit:
            self.variants = set(
                encoders.encoder[encoders.base.notna() & (encoders.base != "")].map(names)
            )

    def select_rows(self, name: str, **values: str) -> pd.DataFrame:
        """Return the rows of table `name` whose columns equal `values`; empty if it is absent."""
        table = self.tables.get(name, pd.DataFrame(columns=GROUP_KEYS))
        return table[(table[list(values)] == pd.Series(values, dtype="str")).all(axis=1)]

    def iter_corpora(self, name: str) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield each corpus and its rows of the table `name`, without the `variants`."""
        table = self.select_rows(name)
        yield from table[~table.encoder.isin(self.variants)].groupby("corpus", sort=False)

    def select_released_rates(self) -> pd.DataFrame:
        """Return the groups' rates without the `variants`, with the column `reference_wer`."""
        rates = self.select_rows("rates").reindex(columns=[*GROUP_KEYS, *RATE_COLUMNS])
        rates = rates[~rates.encoder.isin(self.variants) & rates.wer.notna()]
        return rates.assign(reference_wer=rates.wer - rates.wer_difference.fillna(0))

    def iter_geometry(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield each corpus and the correlations of its variable with the most speakers."""
        for corpus, geometry in self.iter_corpora("geometry"):
            if len(geometry := geometry.dropna(subset="correlation")):
                variable = geometry.variable[geometry.speakers.idxmax()]
                yield corpus, geometry[geometry.variable == variable]
