"""Tests of the generated text, on the committed result tables and on modified copies of them."""

import re
import shutil

import pandas as pd
import pytest

from phonoprobe.io.tables import read_csv, write_csv, write_csvs
from phonoprobe.report.build import SECTION_BUILDERS
from phonoprobe.report.claims.verdict_sections import build_claims_section
from phonoprobe.report.fairness.diagnosis_answer import (
    build_diagnosis_answer_section,
    describe_diagnoses,
)
from phonoprobe.report.fingerprint.depth_answers import build_depth_answer_section, describe_depths
from phonoprobe.report.markdown import TABLE_LINK_PATTERN
from phonoprobe.report.overview.finding_sections import build_findings_section
from phonoprobe.report.overview.headline_section import build_headline_section
from phonoprobe.report.overview.provenance_section import build_provenance_section
from phonoprobe.studies.claims.claim_evaluation import evaluate_claims
from phonoprobe.studies.fairness.group_summary import SUMMARY_COLUMNS
from tests.project import ROOT
from tests.studies.claims.fake_results import CLAIMS, STATISTICS

RESULTS = ROOT / "data/results"
PROVENANCE_ROWS = {
    "run": [{"fact": "commit", "value": "0012e34"}],
    "packages": [{"package": "numpy", "version": "2.10"}],
    "parameters": [{"key": "knn.k", "value": "3"}, {"key": "knn.coverage", "value": "0.9"}],
    "encoders": [{"encoder": "e", "revision": "abc", "precision": "float32"}],
    "corpora": [{"corpus": "c", "checksum": "007", "source": "", "commit": ""}],
}


def copy_demo_results(directory, **corpus_columns):
    shutil.copytree(RESULTS / "demo", directory)
    corpora_path = directory / "inputs/corpora.csv"
    write_csv(read_csv(corpora_path).assign(**corpus_columns), corpora_path)
    write_csvs(evaluate_claims(CLAIMS, directory, STATISTICS), directory / "claims")
    return directory


def get_text(section):
    return "\n".join(section.blocks).replace("\\", "")


def render_provenance(directory, **extra_tables):
    tables = {name: pd.DataFrame(rows) for name, rows in (PROVENANCE_ROWS | extra_tables).items()}
    write_csvs(tables, directory / "provenance")
    return get_text(build_provenance_section(directory))


@pytest.fixture(scope="module")
def demo_results(tmp_path_factory):
    return copy_demo_results(tmp_path_factory.mktemp("results") / "demo")


def test_demo_sections_state_that_speech_is_synthetic(demo_results):
    headlines = get_text(build_headline_section(demo_results))
    assert "can test none" in headlines
    assert "| Needs real speech |" in get_text(build_claims_section(demo_results))
    assert "`./run report open`" in headlines
    assert "with 3 speech encoders" in headlines  # fine-tuned variants are not counted
    assert "kHz" not in headlines


def write_pooled_gaps(results, gaps):
    """Write a row per group in `gaps`: its bias and variance, each with a half-width of 0.01."""
    rows = []
    for group, (bias, variance) in gaps.items():
        estimates = {
            "f1_difference": bias + variance,
            "f1_difference_bias": bias,
            "f1_difference_variance": variance,
            "reference_probe_f1_difference_bias": 2 * bias,
        }
        row = {"corpus": "speech", "variable": "first_language", "reference": "english"}
        for name, value in estimates.items():
            row |= {name: value, f"{name}_low": value - 0.01, f"{name}_high": value + 0.01}
        rows.append(row | {"group": group})
    write_csv(pd.DataFrame(rows), results / "claims/pooled_gaps.csv")


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ({"hindi": (-0.02, -0.03)}, "Hindi speakers are read less well, because of both bias and"),
        ({"hindi": (0, -0.03)}, "at least partly because of variance."),
        ({"hindi": (-0.008, -0.03)}, "variance and, if the probe is not trained on them, bias."),
        ({"hindi": (-0.008, -0.008)}, "and bias is a cause if the probe is not trained on them."),
        ({"hindi": (-0.004, -0.008)}, "but these data do not show why."),
        ({"hindi": (0, -0.005)}, "allow deficits of up to 1.5 points"),
        (
            {"hindi": (-0.04, 0), "thai": (-0.02, 0), "": (-0.03, 0)},
            "Taken together, the phonemes of Hindi and Thai speakers are read less well, at least"
            " partly because of bias.** Their F1 is 3.0 (2.0 to 4.0) points below that of native",
        ),
        (  # a group that is served better is not pooled with one that is served worse
            {"hindi": (-0.08, 0), "thai": (0.02, 0), "": (-0.03, 0)},
            "of Hindi speakers are read less well",
        ),
    ],
)
def test_describe_diagnoses_follows_pooled_intervals(tmp_path, gaps, expected):
    results = copy_demo_results(tmp_path / "open", generated=False)
    write_pooled_gaps(results, gaps)
    assert expected in str(describe_diagnoses(results))


def test_diagnosis_answer_accounts_for_every_group(tmp_path):
    results = copy_demo_results(tmp_path / "open", generated=False)
    gaps = {"hindi": (-0.04, 0), "thai": (0.02, 0), "urdu": (0, 0), "zulu": (float("nan"), 0)}
    write_pooled_gaps(results, gaps)
    text = get_text(build_diagnosis_answer_section(results))
    for phrase in (
        "lower than the reference group's for Hindi",
        "higher than the reference group's for Thai",
        "zero for Urdu",
        "compare Zulu",
    ):
        assert phrase in text


def test_describe_depths_orders_features_by_their_peaks(tmp_path):
    results = copy_demo_results(tmp_path / "open")
    path = results / "fingerprint/peaks.csv"
    peaks = {"acoustic": 0.9, "gender": 0.1, "accent": 0.5, "phoneme": 0.8, "duration": 0.4}
    write_csv(read_csv(path).assign(**peaks), path)
    assert describe_depths(results).headline == (
        "Gender is read best early in an encoder, phone durations and accent midway, and phonemes"
        " and acoustics late."
    )


def test_depth_answer_names_model_above_chance_when_most_are_not(tmp_path):
    results = copy_demo_results(tmp_path / "open")
    path = results / "fingerprint/fingerprints.csv"
    fingerprints = read_csv(path)
    is_gender = fingerprints.feature == "gender"
    fingerprints.loc[is_gender, "informative"] = 0
    write_csv(fingerprints, path)
    assert "gender are mostly not clearly above chance." in get_text(
        build_depth_answer_section(results)
    )
    assert "gender" not in describe_depths(results).headline.lower()
    is_whisper = is_gender & (fingerprints.encoder == "openai/whisper-tiny")
    fingerprints.loc[is_whisper, ["informative", "strength", "position"]] = 1, 0.8, 0.25
    write_csv(fingerprints, path)
    expected = "above chance, except in whisper-tiny (score 0.80, at 25% of depth)."
    assert expected in get_text(build_depth_answer_section(results))


def test_audit_sections_list_each_encoder_and_omit_claims(demo_results, tmp_path):
    results = shutil.copytree(demo_results, tmp_path / "audit")
    assert not build_headline_section(results).blocks
    assert not build_claims_section(results).blocks
    assert get_text(build_findings_section(results)).count("  - whisper-tiny: ") == 3


def test_audit_findings_report_each_estimate_with_its_interval(demo_results, tmp_path):
    results = shutil.copytree(demo_results, tmp_path / "audit")
    summary = read_csv(results / "summary.csv")
    summary = summary.reindex(columns=summary.columns.union(SUMMARY_COLUMNS)).assign(confound="")
    is_shifted = summary.group == "shifted"
    estimates = {
        "f1_difference": (-0.07, -0.09, -0.05),
        "bias": (0.04, 0.03, 0.06),
        "f1_difference_variance": (-0.03, -0.05, -0.01),
        "f1_difference_between_speaker": (-0.025, -0.04, -0.01),
        "f1_difference_within_speaker": (-0.005, -0.01, 0),
        "log_mel_f1_difference": (-0.02, -0.03, -0.01),
    }
    for name, values in estimates.items():
        summary.loc[is_shifted, [name, f"{name}_low", f"{name}_high"]] = values
    labels = {"diagnosis": "both", "bias_phonemes": "AA IY", "variance_phonemes": "S"}
    summary.loc[is_shifted, [*labels, "confound"]] = [*labels.values(), "noise"]
    summary.loc[summary.group == "unchanged", ["diagnosis", "speakers_needed"]] = "underpowered", 41
    summary.loc[summary.group == "scattered", ["diagnosis", "reason"]] = "confounded", "no text"
    write_csv(summary, results / "summary.csv")
    findings = get_text(build_findings_section(results))
    assert (
        "**served worse**, by 7.0 points of F1 (5.0 to 9.0)."
        " **Bias**: 4.0 points (3.0 to 6.0), largest in AA and IY."
        " **Variance**: 3.0 points (1.0 to 5.0), mostly between speakers, largest in S."
    ) in findings
    assert "On log-mel features, the gap is −2.0 points" in findings
    assert "its recordings differ in noise" in findings
    assert "needs about 41 speakers per group" in findings
    assert "confounded, because no text." in findings


@pytest.mark.parametrize("profile", ["demo", "open"])
def test_committed_results_fill_every_section_of_the_document(profile):
    sections = [build_section(RESULTS / profile) for build_section in SECTION_BUILDERS]
    texts = {section.name: get_text(section) for section in sections}
    assert ("generated speech" in texts["headlines"]) == (profile == "demo")
    assert ("8 kHz copy" in texts["headlines"]) == (profile == "open")
    assert 3 <= len(re.findall(r"^\d\. \*\*", texts["headlines"], re.MULTILINE)) <= 5
    assert not re.search(r"\bnan\b", " ".join(texts.values()))
    blocks = [block for section in sections for block in section.blocks]
    for table in (block for block in blocks if block.startswith("::: {#tbl-")):
        paths = [RESULTS / profile / name for name in TABLE_LINK_PATTERN.findall(table)]
        assert paths and all(path.is_file() for path in paths), table
    sources = {path.name: path.read_text() for path in ROOT.glob("paper/*.qmd")}
    second_document = sources.pop("_transcripts.qmd")  # the report of an audit without encoders
    source = "".join(sources.values())
    included = re.findall(r'generated="([\w-]+)"', source)
    assert set(re.findall(r'generated="([\w-]+)"', second_document)) <= set(included)
    assert sorted(included) == sorted(section.name for section in sections)
    assert set(re.findall(r'needs="([\w-]+)"', source)) <= set(included)


def test_provenance_section_keeps_values_as_text(tmp_path):
    text = render_provenance(tmp_path)
    for expected in ("0012e34", "numpy 2.10", "| knn | k = 3; coverage = 0.9 |", "Checksum 007 |"):
        assert expected in text
    assert "pairs.csv" not in text
    assert render_provenance(tmp_path, pairs=[]) == text


def test_provenance_section_merges_steps_with_same_commit_and_machine(tmp_path):
    defaults = {"corpus": "c", "commit": "0012e34ab", "processor": "EPYC", "cores": 2, "gpu": ""}
    steps = [
        {"encoder": "a", "step": "embed", "code_hash": "1", "finished": "2026-01-01"},
        {"encoder": "a", "step": "probe", "code_hash": "2", "finished": "2026-01-02"},
        {"encoder": "b", "step": "embed", "code_hash": "1", "finished": "2026-01-03", "gpu": "T4"},
        {"encoder": "b", "step": "probe", "code_hash": "3", "finished": "2026-01-04"},
    ]
    text = render_provenance(tmp_path, pairs=[defaults | step for step in steps])
    assert "| c | a | embed, probe | 0012e34 | 2026-01-02 | EPYC, 2 cores, GPU: none |" in text
    assert "| c | b | embed | 0012e34 | 2026-01-03 | EPYC, 2 cores, GPU: T4 |" in text
    assert "The step probe ran with 2 different code hashes." in text
    assert "The step embed" not in text
