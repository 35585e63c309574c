"""Evaluate every claim on a results directory, and on the table that Roll et al. published."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.io.tables import Tables, read_csv, read_csvs
from phonoprobe.studies.claims import herron_measures, roll_measures
from phonoprobe.studies.claims.claim_rule import (
    ESTIMATE_COLUMNS,
    NOT_TESTABLE,
    ClaimRange,
    Evidence,
    Measure,
    UntestableClaimError,
    decide_verdict,
)
from phonoprobe.studies.claims.cross_study import build_cross_study_tables
from phonoprobe.studies.claims.pooled_gaps import build_pooled_gaps
from phonoprobe.studies.claims.row_selection import FairnessEvidence
from phonoprobe.studies.fingerprint.architecture_tests import StatisticsSettings

COLUMNS = [
    "claim", "paper", "place", "statement", "printed", "printed_min", "printed_max", "corpus",
    "unit", "side", "bound", "size", *ESTIMATE_COLUMNS, "matched", "cases", "verdict", "reason",
    "needs",
]  # fmt: skip
Row = dict[str, Any]


def evaluate_claims(
    claims_path: Path,
    results_directory: Path,
    settings: StatisticsSettings,
    speaker_tables: Tables | None = None,
) -> Tables:
    """Return the files of `claims/` by name.

    `speaker_tables` is the result of `build_speaker_tables`. Without it, the intervals of encoders
    are averaged instead of pooled, and claims about individual speakers are not testable.
    """
    inputs, fairness, finetuning, fingerprint, published = (
        read_csvs(results_directory / name)
        for name in ("inputs", "fairness", "finetuning", "fingerprint", "published")
    )
    fairness = inputs | fairness | {"summary": read_csv(results_directory / "summary.csv")}
    cross_study = build_cross_study_tables(fairness, fingerprint, settings)
    # Peaks and cross-study measures average over corpora, so one synthetic corpus invalidates them.
    is_synthetic, min_models = inputs["corpora"].generated.any(), settings.min_models
    fairness_evidence = FairnessEvidence(fairness | (speaker_tables or {}), finetuning, min_models)
    peak_evidence = roll_measures.FingerprintEvidence(
        fingerprint | cross_study, min_models, is_synthetic
    )
    published_evidence = roll_measures.FingerprintEvidence(published, min_models)

    tested, by_corpus, recomputed = [], [], []
    for claim in read_csv(claims_path).fillna({"subject": "", "figures": ""}).to_dict("records"):
        if claim["paper"] == "herron":
            measure = herron_measures.MEASURES[claim["measure"]]
            if pd.isna(claim["size"]):
                claim["size"] = 100 * fairness["settings"][measure.margin_setting].item()
            overall, *corpus_rows = _iter_verdicts(claim, measure, fairness_evidence)
            by_corpus += corpus_rows
        else:
            peak_measure = roll_measures.MEASURES[claim["measure"]]
            overall = next(_iter_verdicts(claim, peak_measure, peak_evidence))
            row = next(_iter_verdicts(claim, peak_measure, published_evidence))
            if row["verdict"] != NOT_TESTABLE:
                recomputed.append(row | _count_matching_statistics(claim, published["checks"]))
        tested.append(overall)
    recomputed_table = pd.DataFrame(recomputed, columns=[*COLUMNS, "figures", "agreeing"])
    return cross_study | {
        "tested": pd.DataFrame(tested, columns=COLUMNS).drop(columns="corpus"),
        "by_corpus": pd.DataFrame(by_corpus, columns=COLUMNS).drop(columns="needs"),
        "recomputed": recomputed_table.drop(columns=["corpus", "matched", "needs"]),
        "pooled_gaps": build_pooled_gaps(fairness_evidence.tables),
    }


def _iter_verdicts(claim: Row, measure: Measure[Evidence], evidence: Evidence) -> Iterator[Row]:
    """Yield the claim's result over all corpora and then, if it is testable, one per corpus."""
    row = claim | {"unit": measure.unit}
    try:
        cases = measure.compute_cases(evidence, claim["subject"]).dropna(subset=ESTIMATE_COLUMNS)
        if cases.empty:
            raise UntestableClaimError("there is too little data for an interval", "more speakers")
    except UntestableClaimError as exc:
        outcome = {"verdict": NOT_TESTABLE, "reason": str(exc), "needs": exc.needs}
        yield row | {"value": exc.value, "cases": 0} | outcome
        return
    claim_range = ClaimRange(claim["side"], claim["bound"], claim["size"])
    yield row | decide_verdict(cases, claim_range)
    for corpus, corpus_cases in cases.groupby("corpus", sort=False):
        yield row | decide_verdict(corpus_cases, claim_range) | {"corpus": corpus}


def _count_matching_statistics(claim: Row, checks: pd.DataFrame) -> Row:
    """Count the claim's published statistics, and those that follow from the published peaks."""
    features = claim["subject"].split() or [""]
    rows = checks[(checks.source == claim["figures"]) & checks.feature.fillna("").isin(features)]
    return {"figures": len(rows), "agreeing": rows.agrees.sum()}
