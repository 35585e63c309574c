"""Forward passes that return all L + 1 hidden states of an encoder."""

import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from phonoprobe.audio import SAMPLE_RATE, Waveform
from phonoprobe.encoders import batching
from phonoprobe.encoders.base import MAX_SAMPLE_COUNT, MIN_SAMPLE_COUNT, Encoder
from phonoprobe.encoders.batching import CURRENT_PADDING, Batch, BatchShape, PaddingInfo
from phonoprobe.encoders.device import copy_to_device, has_bfloat16, select_device
from phonoprobe.encoders.optimized.onednn import configure_memory
from phonoprobe.errors import UserError

Result = TypeVar("Result")

# Seconds of audio per batch. One waveform saturates a CPU core, but not a GPU.
BATCH_SECONDS = {"cpu": 0, "cuda": 180}
MATRIX_LAYERS = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d)


class EncoderRunner:
    """Runs an encoder so that a waveform's states depend on neither its batch nor padding.

    State 0 is the first block's input and state k is block k's output, before any final norm.
    With a `tap`, state k is read inside block k, after that submodule's residual addition.
    The L + 1 states of each of `other_taps` follow, from the same forward pass.

    The runner modifies `encoder.model` in place, and is thread-safe. On a CPU, each thread has its
    own modules, which share the weights. On a GPU, one thread runs every pass, because CUDA's
    libraries initialize per thread.
    """

    def __init__(
        self,
        encoder: Encoder,
        precision: Literal["auto", "float32", "bfloat16"],
        tap: str = "block",
        other_taps: Sequence[str] = (),
    ) -> None:
        self.taps = (tap, *other_taps)
        if unknown_taps := set(self.taps) - {"block", *encoder.taps}:
            raise UserError(
                f"This encoder has no `tap: {min(unknown_taps)}`. Parakeet, Canary,"
                " wav2vec2-conformer and w2v-BERT do."
            )
        configure_memory()
        self.encoder, self.device = encoder, select_device()
        if precision == "auto":
            use_bfloat16 = encoder.supports_bfloat16 and has_bfloat16(self.device)
            precision = "bfloat16" if use_bfloat16 else "float32"
        self.precision = precision
        torch.backends.cuda.matmul.allow_tf32 = False  # importing SpeechBrain enables it
        torch.backends.cudnn.allow_tf32 = False  # convolutions use it by default
        torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a new plan for each input length
        dtype = getattr(torch, precision)
        encoder.optimize_model(encoder.model.requires_grad_(False).to(self.device), dtype)
        for module in encoder.model.modules():  # norms and the residual stream stay in float32
            if isinstance(module, MATRIX_LAYERS):
                module.to(dtype)
        self._thread_state = threading.local()
        self._gpu_thread = ThreadPoolExecutor(1)

    def __call__(self, waveform: Waveform) -> list[NDArray[np.float32]]:
        """Return each state of `waveform` as frames × width."""
        (batch,) = self.create_batches([waveform])
        states = self.run_on_device_thread(lambda: self.compute_states(batch))
        return [state[0, : batch.frame_counts[0]].cpu().numpy() for state in states]

    def get_batch_shape(self, sample_count: int) -> BatchShape | None:
        """Return the batch shape for a waveform on this device, or None if it is not batched."""
        budget = BATCH_SECONDS[self.device] * SAMPLE_RATE
        return batching.compute_batch_shape(self.encoder, sample_count, budget)

    def create_batches(self, waveforms: Sequence[Waveform]) -> list[Batch]:
        """Split `waveforms`, in order, into batches of the shape that the longest requires."""
        for length in map(len, waveforms):
            if not MIN_SAMPLE_COUNT <= length <= MAX_SAMPLE_COUNT:
                raise UserError(
                    f"An encoder takes {MIN_SAMPLE_COUNT / SAMPLE_RATE} to"
                    f" {MAX_SAMPLE_COUNT // SAMPLE_RATE} s of audio, not {length / SAMPLE_RATE:g}"
                    " s. Remove shorter recordings, and split longer ones."
                )
        torch.set_num_threads(1)  # parallelism is across utterances
        if (shape := self.get_batch_shape(max(map(len, waveforms)))) is None:
            return [batching.create_single_batch(self.encoder, waveform) for waveform in waveforms]
        batches = [
            batching.collate_padded_batch(
                self.encoder, waveforms[start : start + shape.row_count], shape
            )
            for start in range(0, len(waveforms), shape.row_count)
        ]
        if self.device == "cpu":
            return batches
        return [  # a copy from pageable memory would block the thread that launches the kernels
            batch._replace(inputs={name: rows.pin_memory() for name, rows in batch.inputs.items()})
            for batch in batches
        ]

    def run_on_device_thread(self, function: Callable[[], Result]) -> Result:
        """Call `function`, which uses `compute_states`. On a GPU, such calls are serialized."""
        return function() if self.device == "cpu" else self._gpu_thread.submit(function).result()

    def compute_states(self, batch: Batch) -> list[torch.Tensor]:
        """Return each state as rows × frames × width, including padding and unused rows."""
        return self.run_batch(batch)[0]

    def run_batch(
        self, batch: Batch, needs_full_output: bool = False
    ) -> tuple[list[torch.Tensor], Any]:
        """Return the result of `compute_states`, and the model's output.

        Unless `needs_full_output` is set, the output may omit the frames of the padding.
        """
        if not hasattr(self._thread_state, "hooked_model"):
            self._thread_state.hooked_model = self._create_hooked_model()
        model, captured = self._thread_state.hooked_model
        inputs = {
            name: copy_to_device(value, self.device) if torch.is_tensor(value) else value
            for name, value in batch.inputs.items()
        }
        counts, shape = batch.frame_counts, batch.shape
        padding = PaddingInfo(counts[0])
        if shape is not None:
            row_frame_counts = np.pad(counts, (0, shape.row_count - len(counts)), "edge")
            padding = PaddingInfo(
                self.encoder.count_frames(shape.sample_count),
                inputs.get("attention_mask"),
                copy_to_device(row_frame_counts[:, None], self.device),
            )
        CURRENT_PADDING.set(padding._replace(needs_full_output=needs_full_output))
        autocast = torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bfloat16")
        try:
            with torch.inference_mode(), autocast:
                output = model(**inputs)
            states = chain(*captured) if self.encoder.blocks_path else output
            return [state[:, : padding.max_frame_count] for state in states], output
        finally:
            for tap_states in captured:
                tap_states.clear()  # otherwise each thread retains its last batch

    def _create_hooked_model(self) -> tuple[torch.nn.Module, list[list[torch.Tensor]]]:
        """Return a copy of the model that shares its weights, and each tap's list of states."""
        source = self.encoder.model
        shared = {id(tensor): tensor for tensor in (*source.parameters(), *source.buffers())}
        model = copy.deepcopy(source, shared)
        captured: list[list[torch.Tensor]] = [[] for _ in self.taps]

        def capture_input(states: list, _: torch.nn.Module, args: tuple[Any, ...]) -> None:
            states.append(args[0].to(torch.float32, copy=True))

        def capture_output(states: list, module: torch.nn.Module, args: Any, output: Any) -> None:
            capture_input(states, module, output if isinstance(output, tuple) else (output,))

        if not self.encoder.blocks_path:
            return model, captured
        blocks = list(model.get_submodule(self.encoder.blocks_path).children())
        blocks[0].register_forward_pre_hook(
            lambda _, args: (args[0].float().contiguous(), *args[1:])
        )
        for tap, states in zip(self.taps, captured, strict=True):
            blocks[0].register_forward_pre_hook(partial(capture_input, states))
            for block in blocks:
                if tap == "block":
                    block.register_forward_hook(partial(capture_output, states))
                else:
                    successor = block.get_submodule(self.encoder.taps[tap])
                    successor.register_forward_pre_hook(partial(capture_input, states))
        return model, captured
