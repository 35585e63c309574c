import numpy as np
import pandas as pd
import pytest

from phonoprobe.io.tables import write_csvs
from phonoprobe.report.fingerprint.architecture_section import (
    build_architecture_details_section,
    build_architecture_section,
)
from phonoprobe.report.fingerprint.control_section import build_fingerprint_controls_section
from phonoprobe.report.fingerprint.depth_answers import (
    build_depth_answer_section,
    build_predictions_section,
)
from phonoprobe.report.fingerprint.peak_sections import (
    build_fingerprint_details_section,
    build_fingerprint_section,
)
from phonoprobe.report.fingerprint.published_section import build_published_section
from phonoprobe.report.style import save_figure
from phonoprobe.studies.fingerprint.fingerprint_tables import (
    build_fingerprint_tables,
    compute_metrics,
)
from phonoprobe.studies.fingerprint.peak_table import read_peak_table
from phonoprobe.studies.fingerprint.published_statistics import recompute_published_statistics
from phonoprobe.studies.fingerprint.trajectories import DEPTH_GRID, compute_trajectory
from tests.studies.fingerprint.synthetic_embeddings import (
    PEAK_LAYERS,
    PEAK_SETTINGS,
    PROBE_SETTINGS,
    PUBLISHED_DIRECTORY,
    STATISTICS_SETTINGS,
    SyntheticCorpus,
)

pytestmark = pytest.mark.integration

CONFORMER = {"checkpoint": "lab/conformer", "family": "conformer", "architecture": "conformer"}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    directory, corpus = tmp_path_factory.mktemp("study"), SyntheticCorpus()
    early_phoneme, no_peaks = PEAK_LAYERS | {"phoneme": 1}, dict.fromkeys(PEAK_LAYERS, -1)
    entries = {
        "synthetic": (PEAK_LAYERS, {}),
        "random": (no_peaks, {"weights": "random"}),
        "conformer": (early_phoneme, CONFORMER),
        "attention": (no_peaks, CONFORMER | {"tap": "attention"}),
        "convolution": (early_phoneme, CONFORMER | {"tap": "convolution"}),
    }
    embeddings = {
        name: corpus.write_embeddings(directory / name, peaks, model=f"lab/{name}", **metadata)
        for name, (peaks, metadata) in entries.items()
    }
    return corpus.run_study(
        embeddings,
        PROBE_SETTINGS.model_copy(update={"other_probes": {"pca-2": 2, "mlp": 1}, "mlp_width": 8}),
    )


def render_sections(tables, directory):
    """Return the text of the study's report sections, after saving their figures."""
    write_csvs(tables, directory / "fingerprint")
    sections = [
        build(directory)
        for build in (
            build_fingerprint_section,
            build_depth_answer_section,
            build_architecture_section,
            build_predictions_section,
            build_architecture_details_section,
            build_fingerprint_controls_section,
            build_fingerprint_details_section,
        )
    ]
    for section in sections:
        for name, plot in section.figures.items():
            save_figure(plot(), directory / f"{name}.svg")
    return "\n".join(block for section in sections for block in section.blocks).replace("\\", "")


def test_fingerprints_recover_peak_layers(tables):
    peaks = tables["fingerprints"].query("encoder == 'lab/synthetic'").set_index("feature")
    depths = (pd.Series(PEAK_LAYERS) / 4)[peaks.index]
    assert len(peaks) == 5
    np.testing.assert_allclose(peaks.position, depths)
    assert depths.between(peaks.position_low, peaks.position_high).all()
    assert (peaks.position_high - peaks.position_low <= 0.25).all()
    assert (peaks.informative == 1).all()
    deltas = tables["deltas"].set_index(["encoder", "first", "second"]).delta
    assert deltas["lab/synthetic", "accent", "phoneme"] == -0.25


def test_fingerprints_give_flat_curve_a_wide_interval(tables):
    flat = tables["fingerprints"].query("encoder == 'lab/random'")
    assert (flat.position_high - flat.position_low).mean() > 0.6


def test_shuffled_probe_scores_at_chance(tables):
    shuffled = tables["other_probes"].query("probe == 'shuffled'").groupby("feature").score.mean()
    chance = {"acoustic": 0, "gender": 1 / 2, "accent": 1 / 3, "phoneme": 1 / 4, "duration": 0}
    assert shuffled.to_dict() == pytest.approx(chance, abs=0.12)


def test_architecture_statistics_exclude_control_encoders(tables):
    assert tables["peaks"].model.tolist() == ["lab/synthetic", "lab/conformer"]
    assert tables["tests"].p.isna().all() and (tables["tests"].reason != "").all()
    assert compute_metrics(tables)["peak_position"]["conformer"]["phoneme"] == 0.25


def test_sublayer_gains_locate_convolution_signal(tables):
    gains = tables["sublayers"].query("feature == 'phoneme' and blocks == 'first half'")
    gains = gains.set_index("step")
    assert gains.low["convolution less attention"] > 0
    assert gains.gain["rest"] == pytest.approx(0, abs=0.03)


def test_read_peak_table_reads_measured_peaks(tables, tmp_path):
    write_csvs(tables, tmp_path)
    pd.testing.assert_frame_equal(
        read_peak_table(tmp_path / "peaks.csv"),
        tables["peaks"].reset_index(drop=True),
        check_names=False,
    )


def test_compute_trajectory_weights_encoders_equally():
    rising, falling = np.linspace(0, 1, 5), np.linspace(1, 0, 49)
    one = compute_trajectory([np.tile(rising, (50, 1))], 0.25, 0)
    both = compute_trajectory([np.tile(rising, (50, 1)), np.tile(falling, (50, 1))], 0.25, 0)
    np.testing.assert_allclose(one.score, DEPTH_GRID, atol=1e-9)
    np.testing.assert_allclose(both.score, 0.5)
    assert (both.low[0], both.high[0]) == pytest.approx((0, 1))


def test_report_omits_p_values_for_few_models(tables, tmp_path):
    reference = read_peak_table(PUBLISHED_DIRECTORY / "roll-peak-positions.csv")[:3]
    text = render_sections(tables | {"reference": reference}, tmp_path)
    assert "These models are too few to test" in text and "| p |" not in text
    assert "convolutions add more phoneme accuracy than attention, as predicted" in text
    assert "nonlinear probe does not move the phoneme peak earlier" in text
    assert "Random weights" in text and "Convolution less attention" in text
    assert "other corpora" in text
    assert len(list(tmp_path.glob("*.svg"))) == 6


def test_report_lists_skipped_labels_and_controls(tmp_path):
    corpus = SyntheticCorpus(8)
    embeddings = {"synthetic": corpus.write_embeddings(tmp_path / "store")}
    corpus.labels = corpus.labels[[]]
    text = render_sections(corpus.run_study(embeddings), tmp_path)
    assert "Skipped in synthetic: gender, because the corpus has no gender column" in text
    assert "random weights was not run" in text and "needs a Conformer three times" in text


def test_report_explains_when_all_targets_are_skipped(tmp_path):
    corpus = SyntheticCorpus(2)
    tables = corpus.run_study({"synthetic": corpus.write_embeddings(tmp_path / "store")})
    assert "it takes 6 speakers" in render_sections(tables, tmp_path)
    assert "not run" in render_sections(
        build_fingerprint_tables({}, {}, PEAK_SETTINGS, STATISTICS_SETTINGS), tmp_path / "none"
    )


def test_published_section_shows_recomputed_and_printed_values(tmp_path):
    write_csvs(
        recompute_published_statistics(PUBLISHED_DIRECTORY, STATISTICS_SETTINGS),
        tmp_path / "published",
    )
    text = "\n".join(build_published_section(tmp_path).blocks).replace("\\", "")
    assert "0.014 [0.116] ≠" in text and "| 0.338 [0.338] |" in text
    assert "Without Whisper: **no feature**" in text


def test_user_columns_are_reported_without_changing_other_results(tmp_path):
    corpus = SyntheticCorpus()
    embeddings = {"synthetic": corpus.write_embeddings(tmp_path / "store")}
    expected = corpus.run_study(embeddings)
    corpus.labels["=site"] = corpus.labels.accent.str.upper()
    corpus.labels["2020"] = [str(index) for index in range(24)]
    corpus.labels["cohort"] = "first"
    corpus.utterances["noise_db"] = corpus.pitch
    corpus.utterances["room"] = np.where(corpus.pitch > 0, "large", "small")
    corpus.probes = ["=site", "2020", "cohort", "noise_db", "room"]
    actual = corpus.run_study(embeddings)

    peaks = actual["fingerprints"].set_index("feature")
    assert peaks.position[["=site", "noise_db", "room"]].tolist() == [0.75, 0, 0]
    assert peaks.informative[["=site", "2020", "noise_db", "room"]].tolist() == [1, 0, 1, 1]
    pd.testing.assert_frame_equal(actual["fingerprints"][:5], expected["fingerprints"])
    for name in ("peaks", "means", "tests", "classifier", "trajectories", "tsne"):
        pd.testing.assert_frame_equal(actual[name], expected[name])
    text = render_sections(actual, tmp_path)
    assert "| =site | 2020 | Noise db | Room |" in text
    assert "synthetic: cohort, because it takes two cohort classes" in text
    assert "Noise db" in (tmp_path / "fingerprint-curves-0.svg").read_text()
    assert ",=site" not in (tmp_path / "fingerprint" / "curves.csv").read_text()


def test_build_fingerprint_tables_accepts_encoder_on_subset_of_corpora(tmp_path):
    corpus = SyntheticCorpus(8)
    first, second = (
        corpus.score_encoder(corpus.write_embeddings(tmp_path / name, model=name, **metadata))
        for name, metadata in {"first": {}, "second": CONFORMER}.items()
    )
    baselines = dict.fromkeys("ab", corpus.score_majority())
    scores = {("a", "first"): first, ("b", "first"): first, ("b", "second"): second}
    tables = build_fingerprint_tables(baselines, scores, PEAK_SETTINGS, STATISTICS_SETTINGS)
    corpus_counts = tables["fingerprints"].groupby("encoder").corpora.max()
    assert corpus_counts.to_dict() == {"first": 2, "second": 1}
    assert set(tables["tsne"].query("encoder == 'second'").corpus) == {"b"}
