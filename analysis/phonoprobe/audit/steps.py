"""The steps of an audit. Each calls the same library functions as a script in stages/.

A step's imports are inside it: they determine its code hash, and a cached step imports nothing.
Its first argument is its output directory.
"""

from __future__ import annotations

import copy
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from phonoprobe.corpora.manifest import DropLimitSettings, Manifest

if TYPE_CHECKING:
    from phonoprobe.alignment.aligner_settings import Aligner, AlignmentSettings
    from phonoprobe.config.profile import EncoderEntry
    from phonoprobe.corpora.labels import RelabelRule
    from phonoprobe.corpora.sampling import SampleSettings
    from phonoprobe.embeddings.selection import EmbeddingSettings
    from phonoprobe.encoders.custom import CustomEncoder
    from phonoprobe.pipeline.configuration import Configuration
    from phonoprobe.pipeline.paths import ProfilePaths
    from phonoprobe.studies.fairness import measurement_settings as fairness
    from phonoprobe.studies.fairness.speaker_groups import Variable
    from phonoprobe.studies.fairness.speaker_splits import GroupSettings
    from phonoprobe.studies.fingerprint.acoustics import AcousticSettings
    from phonoprobe.studies.fingerprint.probe_tasks import FingerprintProbeSettings

    Labels = dict[str, RelabelRule]
    TargetSettings = tuple[Labels, list[str], list[str]]  # a corpus's labels, accents and probes


def build_manifest(
    directory: Path,
    drop_limit: DropLimitSettings,
    sample: SampleSettings | None,
    labels: Labels,
    corpus: Path | Manifest,
) -> None:
    """Write the manifest of the usable, sampled utterances."""
    from phonoprobe.corpora.reader_registry import load_corpus
    from phonoprobe.corpora.sampling import sample_corpus

    if isinstance(corpus, Path):
        load_corpus(corpus, drop_limit, sample, labels).save(directory)
    else:
        (sample_corpus(corpus, sample, labels) if sample else corpus).save(directory)


def align_phones(
    directory: Path,
    utterances: Path,
    aligner: Aligner,
    settings: AlignmentSettings,
) -> None:
    """Write the phone alignment. `group_speakers` applies the drop limit, and names the group."""
    from phonoprobe.alignment.corpus_alignment import align_utterances

    table, no_limit = pd.read_parquet(utterances), DropLimitSettings(max_share=1.0)
    align_utterances(table, aligner, settings, no_limit, directory).save(directory)


def group_speakers(
    directory: Path,
    manifest: Path,
    alignment: Path,
    labels: Labels,
    variables: dict[str, Variable],
    settings: GroupSettings,
    drop_limit: DropLimitSettings,
) -> None:
    """Write the fairness study's groups and splits."""
    from phonoprobe.alignment.drop_limits import check_alignment_losses
    from phonoprobe.corpora.labels import relabel_speakers
    from phonoprobe.studies.fairness.speaker_groups import assign_groups
    from phonoprobe.studies.fairness.study_design import build_study_design
    from phonoprobe.studies.recognition.group_members import add_intersection_columns

    corpus, phones = Manifest.load(manifest), pd.read_parquet(alignment / "phones.parquet")
    speakers = add_intersection_columns(relabel_speakers(corpus.speakers, labels), variables)
    unaligned = pd.read_parquet(alignment / "dropped.parquet")
    intended_groups = assign_groups(speakers, set(speakers.speaker), variables, settings)
    check_alignment_losses(unaligned, corpus.utterances, intended_groups, drop_limit)
    dropped = pd.concat([corpus.dropped, unaligned])
    design = build_study_design(corpus.utterances, speakers, phones, dropped, variables, settings)
    design.save(directory)


def measure_controls(
    directory: Path,
    utterances: Path,
    phones: Path,
    groups: Path,
    embedding: EmbeddingSettings,
    outliers: fairness.OutlierSettings,
    settings: fairness.FairnessProbeSettings,
) -> None:
    """Write the recording conditions and the groups' gaps on log-mel features."""
    from phonoprobe.studies.fairness.audio_controls import measure_audio_controls
    from phonoprobe.studies.fairness.study_design import StudyDesign

    inputs = pd.read_parquet(utterances), pd.read_parquet(phones), StudyDesign.load(groups)
    measure_audio_controls(*inputs, embedding, outliers, settings).save(directory)


def measure_acoustics(directory: Path, utterances: Path, settings: AcousticSettings) -> None:
    """Write the acoustic targets of each utterance."""
    from phonoprobe.io.tables import write_parquets
    from phonoprobe.studies.fingerprint.acoustics import measure_corpus_acoustics

    table = measure_corpus_acoustics(pd.read_parquet(utterances), settings, directory)
    write_parquets(table, directory)


def score_baselines(
    directory: Path,
    manifest: Path,
    acoustics: Path,
    target_settings: TargetSettings,
    settings: FingerprintProbeSettings,
    phones: Path,
    embedding: EmbeddingSettings,
) -> None:
    """Write the scores of the majority-class and log-mel baselines."""
    from phonoprobe.embeddings.selection import select_rows
    from phonoprobe.studies.fingerprint.baselines import probe_baselines
    from phonoprobe.studies.fingerprint.probe_targets import build_corpus_targets

    corpus, table = Manifest.load(manifest), pd.read_parquet(acoustics / "acoustics.parquet")
    index = select_rows(corpus.utterances, pd.read_parquet(phones), embedding)
    targets = build_corpus_targets(corpus, *target_settings)
    probe_baselines(index, corpus.utterances, table, targets, settings).save(directory)


def embed_phones(
    directory: Path,
    utterances: Path,
    phones: Path,
    entry: EncoderEntry,
    settings: EmbeddingSettings,
    custom_encoder: CustomEncoder | None,
) -> None:
    """Write one encoder's embeddings."""
    import torch

    from phonoprobe.embeddings.extraction import embed_corpus

    tables = pd.read_parquet(utterances), pd.read_parquet(phones)
    thread_count = torch.get_num_threads()
    try:
        embed_corpus(*tables, entry, settings, directory, custom_encoder)
    finally:
        torch.set_num_threads(thread_count)


def probe_fairness(
    directory: Path,
    groups: Path,
    embeddings: Path,
    outliers: fairness.OutlierSettings,
    settings: fairness.FairnessProbeSettings,
) -> None:
    """Write one encoder's phoneme probe scores."""
    from phonoprobe.embeddings.store import Embeddings
    from phonoprobe.studies.fairness.group_probing import probe_groups
    from phonoprobe.studies.fairness.phone_vectors import PhoneVectors
    from phonoprobe.studies.fairness.study_design import StudyDesign

    design = StudyDesign.load(groups)
    vectors = PhoneVectors(Embeddings(embeddings), design.phonemes.phone, outliers)
    probe_groups(vectors, design, settings, directory).save(directory)


def measure_knn(
    directory: Path,
    groups: Path,
    embeddings: Path,
    outliers: fairness.OutlierSettings,
    token_count: int | None,
    settings: fairness.KnnSettings,
) -> None:
    """Write one encoder's KNN distances."""
    from phonoprobe.embeddings.store import Embeddings
    from phonoprobe.studies.fairness.knn import measure_knn_distances
    from phonoprobe.studies.fairness.phone_vectors import PhoneVectors
    from phonoprobe.studies.fairness.study_design import StudyDesign

    design = StudyDesign.load(groups)
    vectors = PhoneVectors(Embeddings(embeddings), design.phonemes.phone, outliers)
    measure_knn_distances(vectors, design, token_count, settings, directory).save(directory)


def probe_fingerprint(
    directory: Path,
    manifest: Path,
    acoustics: Path,
    target_settings: TargetSettings,
    settings: FingerprintProbeSettings,
    embeddings: Path,
) -> None:
    """Write one encoder's scores for each fingerprint target and layer."""
    from phonoprobe.embeddings.store import Embeddings
    from phonoprobe.studies.fingerprint.encoder_probing import probe_encoder
    from phonoprobe.studies.fingerprint.probe_targets import build_corpus_targets

    corpus, table = Manifest.load(manifest), pd.read_parquet(acoustics / "acoustics.parquet")
    store, targets = Embeddings(embeddings), build_corpus_targets(corpus, *target_settings)
    probe_encoder(store, corpus.utterances, table, targets, settings, directory).save(directory)


def tabulate_results(
    directory: Path,
    configuration: Configuration,
    hypothesis_columns: dict[str, str],
    baseline: str | None,
    paths: ProfilePaths,
) -> None:
    """Write every result table, unredacted. `hypothesis_columns` maps systems to annotations."""
    from phonoprobe.audit.private_tables import WORST_RECORDINGS_FILE_NAME
    from phonoprobe.io.tables import write_csv
    from phonoprobe.pipeline.aggregation import TABLE_WRITERS
    from phonoprobe.pipeline.recognition_inputs import score_corpus_recognition
    from phonoprobe.studies.fairness.group_summary import SUMMARY_COLUMNS
    from phonoprobe.studies.recognition.recognition_tables import add_error_rates

    paths, (corpus,) = copy.copy(paths), configuration.corpora
    paths.results, paths.metadata = directory, paths.embeddings
    directory.mkdir()
    hypotheses = {
        name: pd.read_parquet(
            paths.manifests / corpus / "annotations.parquet", columns=["utterance", column]
        ).set_axis(["utterance", "text"], axis=1)
        for name, column in hypothesis_columns.items()
    }
    results = score_corpus_recognition(configuration, paths, corpus, hypotheses, baseline)
    results.write_public_tables(directory)
    results.worst_recordings.to_parquet(directory / WORST_RECORDINGS_FILE_NAME)
    if not configuration.run.encoders:
        summary = pd.DataFrame(columns=["corpus", "encoder", *SUMMARY_COLUMNS])
        write_csv(add_error_rates(summary, results.rates), directory / "summary.csv")
        return
    for name, write_tables in TABLE_WRITERS.items():
        if name != "recognition":
            write_tables(configuration, paths, directory)


def redact_results(
    directory: Path,
    results: Path,
    configuration: Configuration,
    encoder_names: dict[str, str],
    paths: ProfilePaths,
) -> None:
    """Write the redacted tables to `audit/`, and those that name speakers to `private/`."""
    from phonoprobe.audit.private_tables import build_private_tables
    from phonoprobe.audit.redaction import Redactor, find_withheld_labels
    from phonoprobe.corpora.labels import relabel_speakers
    from phonoprobe.io.tables import write_csvs
    from phonoprobe.studies.recognition.group_members import add_intersection_columns

    ((corpus, section),) = configuration.corpora.items()
    speakers = pd.read_parquet(paths.manifests / corpus / "speakers.parquet")
    speakers = relabel_speakers(speakers, section.labels)
    speakers = add_intersection_columns(speakers, section.variables)
    min_size = min(configuration.groups.min_speakers, configuration.recognition.min_speakers)
    withheld = find_withheld_labels(speakers, min_size)
    Redactor(withheld, encoder_names).copy_tables(results, directory / configuration.run.name)
    compared = withheld[withheld.variable.isin(list(section.variables))]
    write_csvs(build_private_tables(paths, corpus, compared), directory / "private")


def render_documents(directory: Path, results: Path, run_quarto: bool) -> None:
    """Write the figures and, with `run_quarto`, the HTML and PDF reports."""
    from phonoprobe.report.build import render_report

    files = render_report(results, directory, run_quarto=run_quarto)
    (directory / "figures").mkdir()
    for figure in files.figures:
        figure.rename(directory / "figures" / figure.name)
    for document in filter(None, (files.html, files.pdf)):
        document.rename(directory / f"report{document.suffix}")
