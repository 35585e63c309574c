"""Time Whisper's encoder and decoder against transformers' `generate`, one recording at a time."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from rapidfuzz.distance import Levenshtein
from side_by_side import BenchmarkResult, time_call

from phonoprobe.audio import SAMPLE_RATE, Waveform, read_audio
from phonoprobe.config.profile import Precision
from phonoprobe.encoders.base import MAX_SAMPLE_COUNT
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.decoder import normalize_text
from phonoprobe.encoders.device import has_bfloat16, select_device
from phonoprobe.encoders.heads.recognition_head import RecognitionHead, load_head
from phonoprobe.encoders.inference import EncoderRunner
from phonoprobe.encoders.registry import load_encoder
from phonoprobe.execution.parallel import get_worker_count, map_jobs
from phonoprobe.pipeline.stage import run_stage


class TransformersRecognizer:
    """transformers' greedy decoding in float32, for English Whisper or a CTC model."""

    def __init__(self, model: str) -> None:
        self.is_whisper = transformers.AutoConfig.from_pretrained(model).model_type == "whisper"
        loader: Any = (
            transformers.AutoModelForSpeechSeq2Seq
            if self.is_whisper
            else transformers.AutoModelForCTC
        )
        self.model = loader.from_pretrained(model, dtype=torch.float32).to(select_device())
        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(model)
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model)

    @torch.inference_mode()
    def transcribe_waveform(self, waveform: Waveform) -> str:
        """Return the text of `waveform`."""
        inputs = self.extractor(waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        inputs = inputs.to(self.model.device)
        if self.is_whisper:
            token_ids = self.model.generate(**inputs, language="en")
        elif self.model.can_generate():
            token_ids = self.model.generate(**inputs)
        else:
            token_ids = self.model(**inputs).logits.argmax(-1)
        text = self.tokenizer.decode(token_ids[0], skip_special_tokens=self.is_whisper)
        return " ".join(text.replace("<unk>", "").split())


def transcribe_waveforms(
    runner: EncoderRunner, head: RecognitionHead, waveforms: Sequence[Waveform]
) -> list[str]:
    """Encode and decode `waveforms` as one job of the embedding pass does."""
    batches = runner.create_batches(waveforms)

    def decode_batches() -> list[str]:
        outputs = [
            row
            for batch in batches
            for row in runner.run_batch(batch, True)[1].last_hidden_state[: len(batch.frame_counts)]
        ]
        return head.transcribe(outputs, True)

    return runner.run_on_device_thread(decode_batches)


def compute_word_error_rate(references: Sequence[str], hypotheses: Sequence[str]) -> float:
    """Return the word error rate, in percent."""
    reference_words, hypothesis_words = (
        [normalize_text(text).split() for text in texts] for texts in (references, hypotheses)
    )
    error_count = sum(map(Levenshtein.distance, reference_words, hypothesis_words))
    return 100 * error_count / sum(map(len, reference_words))


def run_benchmark(
    data: Path,
    corpus: str = "speech-accent-archive",
    model: str = "openai/whisper-tiny",
    recording_count: int = 64,
    seed: int = 0,
) -> list[BenchmarkResult]:
    """Time a random sample of the English recordings of at most 30 s, in each precision."""
    rows = pd.read_parquet(data / "manifests" / corpus / "utterances.parquet")
    rows = rows[(rows.end - rows.start) * SAMPLE_RATE < MAX_SAMPLE_COUNT]
    rows = rows.iloc[np.random.default_rng(seed).permutation(len(rows))[:recording_count]]
    waveforms = [read_audio(row.audio, row.start, row.end) for row in rows.itertuples()]
    recognizer, checkpoint = TransformersRecognizer(model), find_checkpoint(model)
    torch.set_num_threads(get_worker_count())
    recognizer.transcribe_waveform(waveforms[0])
    expected, baseline_seconds = time_call(
        lambda: list(map(recognizer.transcribe_waveform, waveforms))
    )
    precisions: list[Precision] = ["float32", "bfloat16"]
    results = []
    for precision in precisions[: 1 + has_bfloat16(select_device())]:
        runner = EncoderRunner(load_encoder(checkpoint), precision)
        head = load_head(checkpoint, runner.device, precision)
        assert head is not None
        jobs = [waveforms[i : i + head.batch_size] for i in range(0, len(rows), head.batch_size)]
        transcribe = partial(transcribe_waveforms, runner, head)
        transcribe(waveforms[:1])
        start = perf_counter()
        parts = list(map_jobs(transcribe, jobs, "Decoding"))
        seconds = perf_counter() - start
        actual = [" ".join(text.split()) for part in parts for text in part]
        metrics = {
            "word error rate of generate (%)": compute_word_error_rate(rows.text, expected),
            "word error rate (%)": compute_word_error_rate(rows.text, actual),
            "identical texts": sum(map(str.__eq__, actual, expected)),
        }
        task = f"Decoding in {precision}, {Path(model).name}, {len(rows)} recordings"
        results.append(BenchmarkResult(task, baseline_seconds, seconds, metrics))
    return results


def main(
    data: Path,
    corpus: str = "speech-accent-archive",
    model: str = "openai/whisper-tiny",
    recordings: int = 64,
    seed: int = 0,
) -> None:
    """DATA contains a profile's stage outputs. Both timings include the encoder."""
    print(*run_benchmark(data, corpus, model, recordings, seed), sep="\n")


if __name__ == "__main__":
    run_stage(main)
