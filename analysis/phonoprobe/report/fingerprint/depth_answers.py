"""The fingerprint study's answers: the order of the peaks, and the predictions of Roll et al."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.io.tables import Tables, read_csvs
from phonoprobe.report.fairness.report_data import is_audit
from phonoprobe.report.fingerprint.comparison_tables import (
    MAIN_COMPARISON,
    format_significant_features,
)
from phonoprobe.report.fingerprint.peak_figures import find_chance_level_peaks
from phonoprobe.report.markdown import Finding, ReportSection
from phonoprobe.report.style import shorten_model_name
from phonoprobe.report.templating import render_macro
from phonoprobe.studies.claims.roll_measures import find_chance_level_features
from phonoprobe.studies.fingerprint.probe_targets import FEATURES

FEATURE_NOUNS = {"acoustic": "acoustics", "phoneme": "phonemes", "duration": "phone durations"}
DEPTH_UPPER_BOUNDS = {"early": 1 / 3, "midway": 2 / 3, "late": 1}

_render_text = partial(render_macro, "fingerprint/answers")


def _compute_mean_peaks(tables: Tables) -> pd.Series:
    """Return the mean peak of each feature that is above chance, in order, by plain name."""
    chance_features = find_chance_level_features(tables)
    features = [name for name in FEATURES if name not in chance_features]
    return tables["peaks"][features].mean().dropna().sort_values().rename(FEATURE_NOUNS)


def describe_depths(results_directory: Path) -> Finding | None:
    """State the order of the peaks, or None if no trained encoder has a fingerprint."""
    tables = read_csvs(results_directory / "fingerprint")
    if "peaks" not in tables:
        return None
    peaks = _compute_mean_peaks(tables)
    ranges = pd.cut(peaks, [-1, *DEPTH_UPPER_BOUNDS.values()], labels=DEPTH_UPPER_BOUNDS)
    phoneme_means = tables["means"].query("feature == 'phoneme'").set_index("architecture")
    published = read_csvs(results_directory / "published").get("means", tables["means"][:0])
    published_means = published.query("feature == 'phoneme'").set_index("architecture")["mean"]
    text = _render_text(
        "depth_finding",
        ranges={name: list(features.index) for name, features in peaks.groupby(ranges)},
        phoneme_means=phoneme_means,
        published_means=published_means.reindex(phoneme_means.index).dropna(),
        test=describe_architecture_test(tables),
    )
    return Finding.parse(text)


def describe_architecture_test(tables: Tables) -> str:
    """Return a sentence on the features whose peaks differ between the architectures."""
    tests = tables["tests"]
    if tests[tests.comparison == MAIN_COMPARISON].p.isna().all():
        return "These models are too few to test whether the architectures differ."
    features = format_significant_features(tests, MAIN_COMPARISON, "p_bonferroni")
    return f"After Bonferroni correction, the architectures differ in {features}."


def build_depth_answer_section(results_directory: Path) -> ReportSection:
    """Build the paragraph that opens the section on depth."""
    section = ReportSection("fingerprint-answer")
    tables = read_csvs(results_directory / "fingerprint")
    if not (finding := describe_depths(results_directory)):
        section.add_paragraph(_render_text("no_fingerprint", was_run="tasks" in tables))
        return section
    chance_peaks = find_chance_level_peaks(tables["fingerprints"])
    fingerprints = tables["fingerprints"][
        tables["fingerprints"].encoder.isin(tables["peaks"].model)
    ]
    details = _render_text(
        "depth_details",
        peaks=_compute_mean_peaks(tables),
        model_count=len(tables["peaks"]),
        chance_features={
            feature: [
                (shorten_model_name(row.encoder), row)
                for row in fingerprints[fingerprints.feature == feature].itertuples()
                if (row.encoder, feature) not in chance_peaks
            ]
            for feature in find_chance_level_features(tables)
        },
    )
    section.add_paragraph(f"**{finding.headline}** {details}")
    return section


def build_predictions_section(results_directory: Path) -> ReportSection:
    """Answer the predictions that Roll et al. leave untested. An audit lists only those it ran."""
    section = ReportSection("fingerprint-predictions")
    tables = read_csvs(results_directory / "fingerprint")
    if "fingerprints" not in tables:
        return section
    comparisons = pd.DataFrame(_iter_mlp_comparisons(tables["curves"]))
    gains = tables.get("sublayers", pd.DataFrame(columns=["feature", "blocks", "step"]))
    gains = gains.query("feature == 'phoneme' and blocks == 'first half'")
    if is_audit(results_directory) and comparisons.empty and gains.empty:
        return section
    section.add_heading("The predictions of Roll et al.")
    section.add_paragraph(_render_text("mlp_answer", rows=comparisons))
    models = {
        shorten_model_name(model): rows.set_index("step")
        for model, rows in (gains.groupby("model") if len(gains) else ())
    }
    section.add_paragraph(_render_text("convolution_answer", models=models))
    section.add_paragraph(_render_text("untested_predictions"))
    return section


def _iter_mlp_comparisons(curves: pd.DataFrame) -> Iterator[dict[str, object]]:
    """Yield per encoder and corpus both probes' best depth, among the layers that both read."""
    rows = curves[(curves.feature == "phoneme") & curves.probe.isin(["main", "mlp"])]
    for (encoder, _), table in rows.groupby(["encoder", "corpus"], sort=False):
        scores = table.pivot(index="depth", columns="probe", values="score")
        if "mlp" in scores:
            scores = scores.dropna()
            gains = scores.mlp - scores.main
            yield {
                "encoder": shorten_model_name(encoder),
                "is_earlier": scores.mlp.idxmax() < scores.main.idxmax(),
                "layer_count": len(scores),
                "min_gain": gains.min(),
                "max_gain": gains.max(),
            }
