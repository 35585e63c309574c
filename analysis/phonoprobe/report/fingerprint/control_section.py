"""The report section on the fingerprint's controls and the predictions of Roll et al."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.io.tables import Tables, read_csvs
from phonoprobe.report.fingerprint.feature_cells import format_feature_name, format_range
from phonoprobe.report.fingerprint.peak_figures import plot_mlp_scores
from phonoprobe.report.markdown import ReportSection, format_interval
from phonoprobe.report.style import read_encoder_styles, shorten_model_name
from phonoprobe.report.templating import render_macro

PROBE_TITLES = {"convex": "Convex", "adam": "Adam", "mlp": "MLP"}
EMPTY_PROBE_TABLE = pd.DataFrame(columns=["corpus", "feature", "probe", "score", "layers"])

_render_text = partial(render_macro, "fingerprint/controls")


def build_fingerprint_controls_section(results_directory: Path) -> ReportSection:
    """Compare the main probe's scores with the baselines and with the other probes."""
    section = ReportSection("fingerprint-controls")
    tables = read_csvs(results_directory / "fingerprint")
    if "fingerprints" not in tables:
        return section
    other_probes = tables.get("other_probes", EMPTY_PROBE_TABLE)
    section.add_heading("Controls")
    _add_baseline_table(section, tables, other_probes[other_probes.probe == "shuffled"])
    for probe, scores in other_probes[other_probes.probe != "shuffled"].groupby("probe"):
        layers = format_range(scores.layers, "d")
        caption = _render_text("other_probe", probe=probe, layers=layers)
        section.add_table(_build_probe_rows(probe, scores), caption, "fingerprint/other_probes")
    curves = tables["curves"][tables["curves"].feature == "phoneme"]
    if len(mlp := curves[curves.probe == "mlp"]):
        styles = read_encoder_styles(results_directory)
        plot = partial(plot_mlp_scores, curves[curves.probe == "main"], mlp, styles)
        section.add_figure("fingerprint-mlp", plot, _render_text("mlp"))
    if "sublayers" in tables and (rows := list(_build_sublayer_rows(tables["sublayers"]))):
        section.add_table(rows, _render_text("sublayers"), "fingerprint/sublayers")
    return section


def _add_baseline_table(section: ReportSection, tables: Tables, shuffled: pd.DataFrame) -> None:
    all_peaks = tables["by_corpus"].merge(tables["encoders"][["encoder", "role"]])
    has_random_weights = (all_peaks.role == "random").any()
    rows = []
    for (corpus, name), baselines in tables["baselines"].groupby(["corpus", "feature"], sort=False):
        tasks, peaks, shuffled_scores = (
            table[(table.corpus == corpus) & (table.feature == name)]
            for table in (tables["tasks"], all_peaks, shuffled)
        )
        row = {
            "Corpus": corpus,
            "Feature": format_feature_name(name),
            "Speakers": tasks.speakers.max(),
            "Majority": format_range(baselines.score[baselines.probe == "majority"]),
            "Shuffled": format_range(shuffled_scores.score),
            "Log-mel": format_range(baselines.score[baselines.probe == "log-mel"]),
        }
        if has_random_weights:
            row["Random weights"] = format_range(peaks.strength[peaks.role == "random"])
        rows.append(row | {"Trained": format_range(peaks.strength[peaks.role == "model"])})
    caption = _render_text("baselines", layers=format_range(shuffled.layers, ".0f"))
    section.add_table(rows, caption, "fingerprint/baselines", "fingerprint/by_corpus")
    if not has_random_weights:
        section.add_paragraph(_render_text("no_random_weights"))


def _build_probe_rows(probe: str, scores: pd.DataFrame) -> Iterator[dict[str, str]]:
    title = PROBE_TITLES.get(probe, f"{probe.removeprefix('pca-')} components")
    for (corpus, feature), rows in scores.groupby(["corpus", "feature"], sort=False):
        yield {
            "Corpus": corpus,
            "Feature": format_feature_name(feature),
            "Main probe": format_range(rows.main),
            title: format_range(rows.score),
            "Difference": format_range(rows.gain, "+.2f"),
        }


def _build_sublayer_rows(gains: pd.DataFrame) -> Iterator[dict[str, str]]:
    phoneme_gains = gains[gains.feature == "phoneme"]
    for (model, blocks), steps in phoneme_gains.groupby(["model", "blocks"], sort=False):
        row = {"Encoder": shorten_model_name(model), "Blocks": blocks}
        for step, (gain, low, high) in steps.set_index("step")[["gain", "low", "high"]].iterrows():
            row[step.capitalize()] = format_interval(100 * gain, 100 * low, 100 * high, "+.2f")
        yield row
