"""Probe every layer of one encoder on one corpus."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from phonoprobe.embeddings.store import Embeddings
from phonoprobe.execution.checkpointing import map_with_checkpoints, open_checkpoint_directory
from phonoprobe.io.tables import Tables
from phonoprobe.probes.linear import Matrix, fit_pca_projection
from phonoprobe.studies.fingerprint.probe_targets import CorpusTargets
from phonoprobe.studies.fingerprint.probe_tasks import (
    FingerprintProbeSettings,
    ProbeTask,
    plan_probe_tasks,
)
from phonoprobe.studies.fingerprint.stored_scores import EncoderScores
from phonoprobe.studies.fingerprint.task_scoring import score_task

TSNE_DEPTHS = (0, 0.375, 0.75, 1)
TSNE_MAX_UTTERANCES = 240
TSNE_COMPONENT_COUNT = 30
TSNE_MAX_TEXTS = 12


class ProbeRun(NamedTuple):
    """A probe type applied to `tasks` on `layer_count` layers, or on all layers if None."""

    name: str
    probe: str
    tasks: list[ProbeTask]
    layer_count: int | None


def probe_encoder(
    embeddings: Embeddings,
    utterances: pd.DataFrame,
    acoustics: pd.DataFrame,
    targets: CorpusTargets,
    settings: FingerprintProbeSettings,
    output_directory: Path,
) -> EncoderScores:
    """Run the main probe and the control probes, with checkpoints beside `output_directory`."""
    tasks, task_table = plan_probe_tasks(embeddings, acoustics, targets, settings)
    encoder = _describe_encoder(embeddings) | {"probe": settings.probe, "split": settings.split}
    runs = [ProbeRun("main", settings.probe, tasks, None)]
    if encoder["role"] == "model":  # random and tapped encoders are themselves controls
        shuffled_tasks, _ = plan_probe_tasks(
            embeddings, acoustics, targets, settings, shuffled=True
        )
        for probe, layer_count in settings.other_probes.items():
            runs.append(ProbeRun(probe, probe, tasks, layer_count))
        runs.append(ProbeRun("shuffled", settings.probe, shuffled_tasks, settings.shuffled_layers))
    job = partial(probe_layer, embeddings.directory, runs, settings)
    inputs = embeddings, acoustics, *vars(targets).values(), settings
    with open_checkpoint_directory(output_directory, *inputs) as directory:
        layers, description = range(embeddings.n_layers), f"Probing {encoder['encoder']}"
        tables = map_with_checkpoints(job, layers, directory, description, "processes")
    points = _sample_tsne_points(embeddings, utterances, targets.speakers, settings.seed)
    return EncoderScores(pd.DataFrame([encoder]), task_table, points, tables.get("scores"))


def select_evenly_spaced_layers(layer_count: int, count: int | None) -> set[int]:
    """Return the middle layer of each of `count` equal depth ranges, or all layers for None."""
    count = layer_count if count is None else min(count, layer_count)
    return {(2 * index + 1) * layer_count // (2 * count) for index in range(count)}


def probe_layer(
    directory: Path, runs: list[ProbeRun], settings: FingerprintProbeSettings, layer: int
) -> Tables:
    """Return the `scores` of the `runs` that include `layer` of the embeddings in `directory`."""
    embeddings, scores = Embeddings(directory), []
    cache: dict[tuple[str, bytes], Matrix] = {}  # most tasks share their rows with another task
    for run in runs:
        if layer not in select_evenly_spaced_layers(embeddings.n_layers, run.layer_count):
            continue
        for task in run.tasks:
            if (key := (task.view, task.rows.tobytes())) not in cache:
                cache[key] = embeddings.layer(layer, task.view, task.rows)
            sums = score_task(cache[key], task, run.probe, settings)
            scores.append(sums.assign(probe=run.name, layer=layer))
    return {"scores": pd.concat(scores)} if scores else {}


def _describe_encoder(embeddings: Embeddings) -> dict[str, object]:
    metadata = embeddings.metadata
    role = "model" if metadata["tap"] == "block" else metadata["tap"]
    return {
        "encoder": metadata["model"],
        "model": metadata["checkpoint"],
        "role": "random" if metadata["weights"] == "random" else role,
        "family": metadata["family"],
        "architecture": metadata["architecture"],
        "params_millions": metadata["parameters"] / 1e6,
        "blocks": embeddings.n_layers - 1,
    }


def _sample_tsne_points(
    embeddings: Embeddings, utterances: pd.DataFrame, labels: pd.DataFrame, seed: int
) -> pd.DataFrame:
    """Return PCA-reduced utterance means at `TSNE_DEPTHS`, with their group and text index."""
    variables = (name for name in ("accent", "gender") if name in labels)
    variable = next((name for name in variables if labels[name].nunique() > 1), "")
    rows = embeddings.utterances.merge(utterances[["utterance", "text"]], how="left")
    rows["group"] = rows.speaker.map(labels[variable]) if variable else "all"
    rows = rows.dropna(subset="group")
    if rows.empty:
        return rows
    speaker_counts = rows[rows.text != ""].groupby("text").speaker.nunique()
    shared_texts = speaker_counts[speaker_counts > 1].nlargest(TSNE_MAX_TEXTS).index
    rows["text"] = shared_texts.get_indexer(rows.text)
    rows = rows.sample(frac=1, random_state=seed)
    rows = rows.sort_values("text", key=lambda text: text < 0, kind="stable")[:TSNE_MAX_UTTERANCES]
    rows = rows.sample(frac=1, random_state=seed)  # a random plot order, so no group is occluded
    tables = []
    for depth in TSNE_DEPTHS:
        layer = round(depth * (embeddings.n_layers - 1))
        x = embeddings.layer(layer, "utterance", rows.index.to_numpy())
        vectors = list(fit_pca_projection(x, TSNE_COMPONENT_COUNT)(x).astype(np.float32))
        points = rows[["group", "text"]].assign(variable=variable, depth=depth, layer=layer)
        tables.append(points.assign(vector=vectors))
    return pd.concat(tables)
