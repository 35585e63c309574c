"""Baselines that need no encoder: the majority class, and probes of log-mel features."""

import numpy as np
import pandas as pd

from phonoprobe.audio import read_audio
from phonoprobe.embeddings.log_mel import compute_power_spectrogram, pool_log_mel
from phonoprobe.embeddings.selection import EmbeddingIndex
from phonoprobe.embeddings.store import View
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.probes.linear import Matrix
from phonoprobe.studies.fingerprint.probe_targets import CorpusTargets
from phonoprobe.studies.fingerprint.probe_tasks import FingerprintProbeSettings, plan_probe_tasks
from phonoprobe.studies.fingerprint.stored_scores import BaselineScores
from phonoprobe.studies.fingerprint.task_scoring import score_task


def probe_baselines(
    index: EmbeddingIndex,
    utterances: pd.DataFrame,
    acoustics: pd.DataFrame,
    targets: CorpusTargets,
    settings: FingerprintProbeSettings,
) -> BaselineScores:
    """Score both baselines on the rows of `index`, with the same folds as every encoder."""
    tasks, task_table = plan_probe_tasks(index, acoustics, targets, settings)
    if not tasks:
        return BaselineScores(task_table)
    views = _pool_log_mel_views(index, utterances.set_index("utterance"))
    scores = [
        score_task(views[task.view][task.rows], task, probe, settings).assign(probe=name, layer=0)
        for name, probe in {"majority": "majority", "log-mel": settings.probe}.items()
        for task in tasks
    ]
    return BaselineScores(task_table, pd.concat(scores))


def _pool_log_mel_views(index: EmbeddingIndex, utterances: pd.DataFrame) -> dict[View, Matrix]:
    phones, frames = (table.groupby("utterance").indices for table in (index.phones, index.frames))
    spans, instants = index.phones[["start", "end"]].to_numpy(), index.frames.time.to_numpy()

    def pool_utterance(name: str) -> dict[View, Matrix]:
        audio, start, end = utterances.loc[name, ["audio", "start", "end"]]
        power = compute_power_spectrogram(read_audio(audio, start, end))
        return pool_log_mel(
            power, start, spans[phones.get(name, [])], instants[frames.get(name, [])]
        )

    names = index.utterances.utterance.tolist()
    pooled = list(map_jobs(pool_utterance, names, "Log-mel features"))
    return {view: np.concatenate([item[view] for item in pooled]) for view in pooled[0]}
