"""Time each public function and command on inputs whose sizes differ tenfold.

Audio comes from the Speech Accent Archive. The tables for `compare` and `audit --hypothesis`
are simulated, so that they can be much larger.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from command_timing import Usage, create_archive_subset, run_command
from rich.console import Console
from rich.table import Table
from side_by_side import time_call

import phonoprobe
from phonoprobe.corpora.readers import accent_archive
from phonoprobe.pipeline.stage import run_stage
from phonoprobe.studies.fingerprint.probe_targets import FEATURES

ENCODER = "openai/whisper-tiny"
SPEAKER_COUNTS = 22, 226
UTTERANCE_COUNTS = 10_000, 100_000
MODEL_COUNTS = 24, 240
UTTERANCES_PER_SPEAKER = 50
FUNCTION_SCRIPT = (
    "import sys; sys.path.insert(0, 'benchmarks'); import scaling;"
    " scaling.time_functions(*sys.argv[1:])"
)


def time_functions(corpus_path: str, directory: str) -> None:
    """Call the public functions on a corpus, and write their seconds to `directory/times.json`."""
    times = {}

    def call_function(name: str, *arguments: object, **options: object) -> Any:
        function: Callable[..., Any] = getattr(phonoprobe, name)
        result, times[name] = time_call(lambda: function(*arguments, **options))
        return result

    corpus, store = call_function("read_corpus", corpus_path), Path(directory, "embeddings")
    phones = call_function("align_corpus", corpus)
    call_function("extract_embeddings", corpus, ENCODER, store, phones=phones)
    embeddings = call_function("load_embeddings", store)
    tokens = embeddings.phones.merge(embeddings.speakers)
    rows = np.arange(len(tokens) // 10)  # as one speaker's tokens
    vectors = embeddings.layer(embeddings.n_layers - 1, "normalised", rows)
    call_function("compute_knn_distances", vectors, tokens.phone[rows])
    call_function("probe_layers", embeddings, tokens.phone, tokens.speaker)
    tokens["native"] = tokens.first_language == "english"
    call_function("diagnose_groups", embeddings, tokens, "native")
    call_function("compute_fingerprint", embeddings, corpus)
    Path(directory, "times.json").write_text(json.dumps(times))


def measure_audio_jobs(archive: Path, speaker_count: int, directory: Path) -> dict[str, Usage]:
    """Time the functions, `inspect` and `audit`. `embed` and `run_audit` have no other code."""
    corpus = create_archive_subset(archive, speaker_count, directory / "corpus")
    usage = run_command([sys.executable, "-c", FUNCTION_SCRIPT, corpus, directory])
    times = json.loads((directory / "times.json").read_text())
    results = {name: Usage(seconds, usage.gigabytes) for name, seconds in times.items()}
    results["inspect"] = run_command(["phonoprobe", "inspect", corpus])
    arguments = ["--encoder", ENCODER, "--out", str(directory / "audit")]
    return results | {"audit": run_command(["phonoprobe", "audit", corpus, *arguments])}


def measure_table_jobs(archive: Path, utterance_count: int, directory: Path) -> dict[str, Usage]:
    """Time `audit --hypothesis` on random sentences, with 15% of the words wrong."""
    rng, path = np.random.default_rng(0), directory / "hypotheses.csv"
    vocabulary = (archive / accent_archive.PASSAGE_NAME).read_text("utf-8").split()
    words, substitutes = rng.choice(vocabulary, (2, utterance_count, 12))
    recognized = np.where(rng.random(words.shape) < 0.15, substitutes, words)
    speakers = np.arange(utterance_count) // UTTERANCES_PER_SPEAKER
    columns = {
        "speaker": speakers,
        "accent": np.array([*"abcdefgh"])[speakers % 8],
        "text": [*map(" ".join, words)],
        "system": [*map(" ".join, recognized)],
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    arguments = ["--hypothesis", "system", "--by", "accent", "--out", str(directory / "audit")]
    return {"audit --hypothesis": run_command(["phonoprobe", "audit", path, *arguments])}


def measure_comparison(archive: Path, model_count: int, directory: Path) -> dict[str, Usage]:
    """Time `compare`, which calls `compare_architectures`, on random peaks."""
    rng, path = np.random.default_rng(0), directory / "peaks.csv"
    pd.DataFrame(rng.random((model_count, len(FEATURES))), columns=list(FEATURES)).assign(
        model=[f"model-{index}" for index in range(model_count)],
        architecture=np.resize(["transformer", "conformer"], model_count),
        params_millions=rng.uniform(30, 1000, model_count),
    ).to_csv(path, index=False)
    return {"compare": run_command(["phonoprobe", "compare", path])}


def main(archive: Path, audio: bool = True) -> None:
    """ARCHIVE is the directory of the Speech Accent Archive."""
    table = Table("Function or command", "Sizes", "Seconds", "Ratio", "Peak GB")
    benchmarks = [
        (measure_comparison, MODEL_COUNTS, "models"),
        (measure_table_jobs, UTTERANCE_COUNTS, "utterances"),
        *([(measure_audio_jobs, SPEAKER_COUNTS, "speakers")] if audio else []),
    ]
    for measure, sizes, unit in benchmarks:
        results = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as directory:
                results.append(measure(archive.resolve(), size, Path(directory)))
        for name in results[0]:
            small, large = (result[name] for result in results)
            table.add_row(
                name,
                f"{sizes[0]:,}; {sizes[1]:,} {unit}",
                f"{small.seconds:.1f}; {large.seconds:.1f}",
                f"{large.seconds / small.seconds:.1f}",
                f"{small.gigabytes:.1f}; {large.gigabytes:.1f}",
            )
    table.caption = "The functions run in one process, and share one peak."
    Console(width=130).print(table)


if __name__ == "__main__":
    run_stage(main)
