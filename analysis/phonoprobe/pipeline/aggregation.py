"""Write a profile's result tables from its scores. Nothing here reads embeddings or audio."""

import hashlib
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.config.params import PROJECT_DIRECTORY
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.io.tables import read_csvs, write_csv, write_csvs, write_metrics
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.input_summary import summarize_inputs
from phonoprobe.pipeline.paths import (
    PUBLISHED_DIRECTORY,
    REFERENCE_PEAKS_PATH,
    REFERENCE_PROFILE,
    ProfilePaths,
)
from phonoprobe.pipeline.provenance import build_provenance_tables
from phonoprobe.pipeline.recognition_inputs import read_references, score_corpus_recognition
from phonoprobe.pipeline.stage import replace_outputs
from phonoprobe.studies.claims.claim_evaluation import evaluate_claims
from phonoprobe.studies.claims.speaker_influences import build_speaker_tables
from phonoprobe.studies.fairness.fairness_tables import FairnessPair, build_fairness_tables
from phonoprobe.studies.fairness.group_confounds import AudioControls
from phonoprobe.studies.fairness.knn import KnnDistances
from phonoprobe.studies.fairness.probe_scores import ProbeScores
from phonoprobe.studies.fairness.study_design import StudyDesign
from phonoprobe.studies.finetuning_effects import effect_tables
from phonoprobe.studies.finetuning_effects.effect_settings import VariantMeasurements
from phonoprobe.studies.fingerprint.fingerprint_tables import (
    build_fingerprint_tables,
    compute_metrics,
)
from phonoprobe.studies.fingerprint.peak_table import read_peak_table
from phonoprobe.studies.fingerprint.published_statistics import recompute_published_statistics
from phonoprobe.studies.fingerprint.stored_scores import BaselineScores, EncoderScores
from phonoprobe.studies.recognition.recognition_tables import RecognitionResults, add_error_rates

SETTINGS_HASH_FILE_NAME = "settings.sha256"


def _write_inputs(configuration: Configuration, paths: ProfilePaths, directory: Path) -> None:
    write_csvs(summarize_inputs(configuration, paths), directory / "inputs")
    # Later stages depend on this hash. As `params`, each would repeat these settings in dvc.lock.
    settings = configuration.model_dump_json(
        include={"run": True, "corpora": {*configuration.run.corpora}}
    )
    digest = hashlib.sha256(settings.encode()).hexdigest()
    (directory / "inputs" / SETTINGS_HASH_FILE_NAME).write_text(f"{digest}\n")
    # Remove the tables of fine-tuning runs that have left the profile.
    variants = configuration.run.variants
    for run_directory in paths.results.glob("training/*"):
        if run_directory.name not in variants:
            shutil.rmtree(run_directory)
    if not variants:
        shutil.rmtree(paths.results / "finetuning", ignore_errors=True)
        (paths.results / "finetuning.json").unlink(missing_ok=True)


def _write_recognition(configuration: Configuration, paths: ProfilePaths, directory: Path) -> None:
    corpora = list(dict.fromkeys(pair.corpus for pair in configuration.pairs))
    score_corpus = partial(score_corpus_recognition, configuration, paths)
    results = list(map_jobs(score_corpus, corpora, "Counting word errors", "processes"))
    RecognitionResults.concatenate(results).write_public_tables(directory)


def _load_fairness_scores(
    paths: ProfilePaths, corpus: str, encoder: str
) -> tuple[ProbeScores, KnnDistances]:
    pair = Path(corpus, encoder)
    return ProbeScores.load(paths.probes / pair), KnnDistances.load(paths.knn / pair)


def _load_fairness_pairs(configuration: Configuration, paths: ProfilePaths) -> list[FairnessPair]:
    return [
        FairnessPair(
            corpus,
            encoder,
            configuration.run.labels[encoder],
            StudyDesign.load(paths.groups / corpus),
            *_load_fairness_scores(paths, corpus, encoder),
            AudioControls.load(paths.controls / corpus),
        )
        for corpus, encoder, studies in configuration.pairs
        if "fairness" in studies
    ]


def _write_fairness(configuration: Configuration, paths: ProfilePaths, directory: Path) -> None:
    pairs = _load_fairness_pairs(configuration, paths)
    tables, metrics = build_fairness_tables(pairs, configuration.diagnosis)
    rates = read_csvs(paths.results / "recognition").get("rates", pd.DataFrame())
    write_csv(add_error_rates(tables.pop("summary"), rates), directory / "summary.csv")
    write_csvs(tables, directory / "fairness")
    write_metrics(metrics, directory / "fairness.json")


def _write_finetuning(configuration: Configuration, paths: ProfilePaths, directory: Path) -> None:
    profile, grid = configuration.run, configuration.run.finetuning

    experiments = [
        effect_tables.FinetuningExperiment(
            corpus,
            encoder,
            profile.labels[encoder],
            StudyDesign.load(paths.groups / corpus).groups,
            read_references(paths, corpus),
            effect_tables.EncoderScores(*_load_fairness_scores(paths, corpus, encoder)),
            {
                run: effect_tables.VariantScores(
                    *_load_fairness_scores(paths, corpus, name),
                    VariantMeasurements.load(paths.manipulation / corpus / name),
                )
                for name, (base, run) in profile.variants.items()
                if base == encoder
            },
        )
        for corpus, encoder, _ in configuration.pairs
        if corpus in grid.evaluate_on and encoder in grid.encoders
    ]
    tables, metrics = effect_tables.build_finetuning_tables(
        experiments, configuration.diagnosis, configuration.remedies
    )
    if tables:
        write_csvs(tables, directory / "finetuning")
        write_metrics(metrics, directory / "finetuning.json")


def _write_fingerprint(configuration: Configuration, paths: ProfilePaths, directory: Path) -> None:
    pairs = [pair for pair in configuration.pairs if "fingerprint" in pair.studies]
    has_reference = configuration.run.name != REFERENCE_PROFILE
    tables = build_fingerprint_tables(
        {pair.corpus: BaselineScores.load(paths.baselines / pair.corpus) for pair in pairs},
        {(c, e): EncoderScores.load(paths.fingerprint / c / e) for c, e, _ in pairs},
        configuration.fingerprint.peaks,
        configuration.fingerprint.statistics,
        read_peak_table(PROJECT_DIRECTORY / REFERENCE_PEAKS_PATH) if has_reference else None,
    )
    write_csvs(tables, directory / "fingerprint")
    write_metrics(compute_metrics(tables), directory / "fingerprint.json")


def _write_published(configuration: Configuration, paths: ProfilePaths, directory: Path) -> None:
    settings = configuration.fingerprint.statistics
    tables = recompute_published_statistics(PROJECT_DIRECTORY / PUBLISHED_DIRECTORY, settings)
    write_csvs(tables, directory / "published")


def _write_claims(configuration: Configuration, paths: ProfilePaths, directory: Path) -> None:
    claims_path = PROJECT_DIRECTORY / PUBLISHED_DIRECTORY / "claims.csv"
    speaker_tables = build_speaker_tables(_load_fairness_pairs(configuration, paths))
    settings = configuration.fingerprint.statistics
    tables = evaluate_claims(claims_path, paths.results, settings, speaker_tables)
    write_csvs(tables, directory / "claims")


def _write_provenance(configuration: Configuration, paths: ProfilePaths, directory: Path) -> None:
    write_csvs(build_provenance_tables(configuration, paths), directory / "provenance")


# A writer may read the tables of those before it.
TABLE_WRITERS: dict[str, Callable[[Configuration, ProfilePaths, Path], None]] = {
    "inputs": _write_inputs,
    "recognition": _write_recognition,
    "fairness": _write_fairness,
    "finetuning": _write_finetuning,
    "fingerprint": _write_fingerprint,
    "published": _write_published,
    "claims": _write_claims,
    "provenance": _write_provenance,
}


def write_result_tables(table_set: str, configuration: Configuration, paths: ProfilePaths) -> None:
    """Replace the tables of `table_set`, a key of `TABLE_WRITERS`, in `paths.results`."""
    with replace_outputs(paths.results) as staging_directory:
        TABLE_WRITERS[table_set](configuration, paths, staging_directory)
    paths.create_optional_directories()
