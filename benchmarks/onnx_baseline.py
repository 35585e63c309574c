"""An encoder in ONNX Runtime, with one single-threaded call per core. Needs `.[benchmarks]`."""

import os
import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from numpy.typing import NDArray
from side_by_side import time_call

from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.encoders.base import generate_noise
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.registry import load_encoder
from phonoprobe.execution.parallel import map_jobs

MODEL_FILE_NAME = "model.onnx"


class _StateExtractor(torch.nn.Module):
    """Passes positional inputs to `model` as the keywords `names`, and returns every state."""

    def __init__(self, model: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments = dict(zip(self.names, inputs, strict=True))
        return self.model(**arguments, output_hidden_states=True).hidden_states


def export_encoder(checkpoint: Checkpoint, directory: Path) -> None:
    """Write transformers' float32 encoder, for inputs of any length, to `directory`."""
    encoder = load_encoder(checkpoint)
    inputs = encoder.preprocess(generate_noise(SAMPLE_RATE))
    axes = {} if encoder.padding == "fixed" else {name: {1: "time"} for name in inputs}
    staging_directory = directory.with_name(f"{directory.name}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(parents=True)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _StateExtractor(encoder.model, list(inputs)).eval(), tuple(inputs.values()),
            str(staging_directory / MODEL_FILE_NAME), input_names=list(inputs), dynamic_axes=axes,
            dynamo=False,
        )  # fmt: skip
    staging_directory.rename(directory)


class OnnxBaseline:
    """A session with all graph optimizations. Exports are reused from `cache_directory`."""

    def __init__(self, checkpoint: Checkpoint, cache_directory: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        if not (directory := cache_directory / checkpoint.revision).exists():
            export_encoder(checkpoint, directory)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            directory / MODEL_FILE_NAME, options, ["CPUExecutionProvider"]
        )

    def compute_states(self, inputs: Mapping[str, torch.Tensor]) -> list[NDArray]:
        """Return the hidden states of one preprocessed recording."""
        return self.session.run(None, {name: value.numpy() for name, value in inputs.items()})

    def time_forward_passes(
        self, inputs: Sequence[Mapping[str, torch.Tensor]]
    ) -> tuple[list[NDArray], float]:
        """Return the states of the first of `inputs`, and the seconds for all of them."""

        def run_passes() -> list[NDArray]:
            first, *_ = map_jobs(self.compute_states, inputs, "Running ONNX Runtime")
            return first

        return time_call(run_passes)
