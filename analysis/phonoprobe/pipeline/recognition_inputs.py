"""Gather a corpus's transcripts, groups, hypotheses and probe scores for the recognition study."""

from collections.abc import Mapping

import pandas as pd

from phonoprobe.corpora.labels import relabel_speakers
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.store import HYPOTHESES_FILE_NAME
from phonoprobe.io.tables import read_parquets
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.studies.fairness.knn import KnnDistances
from phonoprobe.studies.fairness.probe_scores import ProbeScores
from phonoprobe.studies.fairness.speaker_groups import assign_groups
from phonoprobe.studies.recognition.error_counts import select_references
from phonoprobe.studies.recognition.group_members import add_intersection_columns
from phonoprobe.studies.recognition.recognition_tables import (
    RecognitionResults,
    build_recognition_results,
)


def read_references(paths: ProfilePaths, corpus: str) -> pd.DataFrame:
    """Return the table of `select_references`, using the corpus's alignment if it has one."""
    alignment = read_parquets(paths.alignments / corpus)
    utterances = Manifest.load(paths.manifests / corpus).utterances
    return select_references(utterances, alignment.get("dropped"), alignment.get("transcribed"))


def score_corpus_recognition(
    configuration: Configuration,
    paths: ProfilePaths,
    corpus: str,
    external_hypotheses: Mapping[str, pd.DataFrame] | None = None,
    baseline: str | None = None,
) -> RecognitionResults:
    """Score the fairness study's encoders that have hypotheses, and any external systems.

    Only the manifest must exist. `external_hypotheses` has each system's `utterance` and `text`.
    `baseline` is one of its keys, or an encoder's label.
    """
    hypotheses, geometry = {}, {}
    for pair in configuration.pairs:
        path = paths.metadata / corpus / pair.encoder / HYPOTHESES_FILE_NAME
        if pair.corpus == corpus and "fairness" in pair.studies and path.exists():
            label = configuration.run.labels[pair.encoder]
            hypotheses[label] = pd.read_parquet(path)
            probes = ProbeScores.load(paths.probes / corpus / pair.encoder)
            if len(probes.speaker_f1):
                knn = KnnDistances.load(paths.knn / corpus / pair.encoder)
                geometry[label] = join_speaker_geometry(probes.speaker_f1, knn.select_all_words())
    hypotheses |= external_hypotheses or {}
    if not hypotheses and baseline is None:
        return RecognitionResults()
    references, groups = read_references(paths, corpus), _read_groups(configuration, paths, corpus)
    return build_recognition_results(
        corpus, references, groups, hypotheses, configuration.recognition, baseline, geometry
    )


def join_speaker_geometry(speaker_f1: pd.DataFrame, distances: pd.DataFrame) -> pd.DataFrame:
    """Return the balanced probe's `f1` and the mean `knn` by variable, layer and test speaker."""
    balanced = speaker_f1[speaker_f1.trained_on == ""]
    f1 = balanced.groupby(["variable", "layer", "speaker"], as_index=False).f1.mean()
    return f1.merge(distances.groupby(["layer", "speaker"], as_index=False).knn.mean(), how="left")


def _read_groups(configuration: Configuration, paths: ProfilePaths, corpus: str) -> pd.DataFrame:
    """Return the fairness study's groups, or assign them if it was not run."""
    settings, path = configuration.corpora[corpus], paths.groups / corpus / "groups.parquet"
    if path.exists():
        groups = pd.read_parquet(path)
    else:
        speakers = relabel_speakers(
            Manifest.load(paths.manifests / corpus).speakers, settings.labels
        )
        speakers = add_intersection_columns(speakers, settings.variables)
        groups = assign_groups(speakers, speakers.speaker, settings.variables, configuration.groups)
        groups["reference"] = ""
    # Where the probes compared no groups, the requested reference group applies.
    requested = {name: variable.reference or "" for name, variable in settings.variables.items()}
    references = groups.reference.mask(groups.reference == "", groups.variable.map(requested))
    return groups.assign(reference=references)
