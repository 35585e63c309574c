"""Measure how a feature's peak and chance test vary with the seed, at several row caps.

    python benchmarks/peak_stability.py EMBEDDINGS MANIFEST ACOUSTICS accent:3000,24000 phoneme:5000

The first three arguments are a profile's directories for one corpus and encoder. The seed selects
the rows and the folds.
"""

import argparse
import time
from pathlib import Path

import pandas as pd

from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.studies.fingerprint import layer_curves
from phonoprobe.studies.fingerprint.encoder_probing import ProbeRun, probe_layer
from phonoprobe.studies.fingerprint.probe_targets import build_corpus_targets, get_feature_name
from phonoprobe.studies.fingerprint.probe_tasks import (
    FingerprintProbeSettings,
    ProbeTask,
    plan_probe_tasks,
)
from phonoprobe.studies.fingerprint.task_scoring import score_task


def measure_peak(
    embeddings: Embeddings, tasks: list[ProbeTask], settings: FingerprintProbeSettings
) -> dict[str, object]:
    """Probe every layer for `tasks`, and return the measures averaged over their targets."""
    runs, start = [ProbeRun("main", settings.probe, tasks, None)], time.process_time()
    layers = range(embeddings.n_layers)
    sums = pd.concat(probe_layer(embeddings.directory, runs, settings, k)["scores"] for k in layers)
    majority = pd.concat(
        score_task(t.rows[:, None].astype("float32"), t, "majority", settings) for t in tasks
    )
    weights = layer_curves.draw_speaker_weights(sums.speaker, "", 1000, settings.seed)
    curves = layer_curves.compute_bootstrap_curves(sums, weights)
    chance = layer_curves.compute_bootstrap_curves(majority.assign(layer=0), weights).scores
    measures = [
        layer_curves.measure_curve(scores, chance[name][:, 0], curves.balanced_margins.get(name))
        for name, scores in curves.scores.items()
    ]
    row = layer_curves.summarize_measures(layer_curves.average_measures(measures))
    names = ("position", "position_low", "position_high", "strength", "informative")
    return {name: row[name] for name in names} | {"cpu_seconds": time.process_time() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("embeddings", "manifest", "acoustics"):
        parser.add_argument(name, type=Path)
    parser.add_argument("cases", nargs="+", metavar="FEATURE:CAP,...")
    parser.add_argument("--accents", default="arabic,hindi,korean,mandarin,spanish,vietnamese")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--shuffled", action="store_true", help="permute the labels")
    arguments = parser.parse_args()
    embeddings = Embeddings(arguments.embeddings)
    acoustics = pd.read_parquet(arguments.acoustics / "acoustics.parquet")
    manifest = Manifest.load(arguments.manifest)
    targets = build_corpus_targets(manifest, {}, arguments.accents.split(","))
    defaults = read_default_params("fingerprint.probes", FingerprintProbeSettings)
    for feature, caps in (case.split(":") for case in arguments.cases):
        for cap in map(int, caps.split(",")):
            rows = []
            for seed in range(arguments.seeds):
                update = {"seed": seed, "frames": cap, "phones": cap, "utterances": cap}
                settings = defaults.model_copy(update=update)
                tasks, _ = plan_probe_tasks(
                    embeddings, acoustics, targets, settings, arguments.shuffled
                )
                tasks = [task for task in tasks if get_feature_name(task.targets[0]) == feature]
                rows.append(measure_peak(embeddings, tasks, settings))
            table = pd.DataFrame(rows).rename_axis("seed").round(3).to_string()
            print(f"{feature}, {len(tasks[0].rows)} rows\n{table}", flush=True)


if __name__ == "__main__":
    main()
