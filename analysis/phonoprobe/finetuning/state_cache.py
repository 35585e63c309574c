"""A disk cache of the frozen encoder's hidden states."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from phonoprobe.encoders.device import select_device
from phonoprobe.execution.parallel import Backend, map_jobs
from phonoprobe.finetuning.backbone import Backbone, States
from phonoprobe.finetuning.examples import Example


class StateCache:
    """One bfloat16 file per utterance, so that only the current batch is in memory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(exist_ok=True)

    def __call__(self, example: Example) -> States:
        return load_file(self._get_path(example))

    def compute_missing_states(
        self, backbone: Backbone, examples: Sequence[Example], precision: str
    ) -> list[str]:
        """Cache the states of `examples`, and return the utterances with non-finite states."""
        device, dtype = select_device(), getattr(torch, precision)
        job = partial(self._write_states, backbone.to(device).eval(), device, dtype)
        backend: Backend = "threads" if device == "cpu" else "serial"
        pending = [example for example in examples if not self._get_path(example).exists()]
        list(map_jobs(job, pending, "Running the frozen encoder", backend))
        return [example.utterance for example in pending if not self._get_path(example).exists()]

    def _write_states(
        self, backbone: Backbone, device: str, dtype: torch.dtype, example: Example
    ) -> None:
        torch.set_num_threads(1)  # the parallelism is across recordings
        with torch.no_grad(), torch.autocast(device, dtype, enabled=dtype != torch.float32):
            states = backbone(example)
        states = {head: state.bfloat16().contiguous().cpu() for head, state in states.items()}
        if all(state.isfinite().all() for state in states.values()):
            temporary_path = self._get_path(example).with_suffix(".tmp")
            save_file(states, temporary_path)
            temporary_path.rename(self._get_path(example))

    def _get_path(self, example: Example) -> Path:
        digest = hashlib.sha256(example.utterance.encode()).hexdigest()
        return self.directory / f"{digest}.safetensors"
