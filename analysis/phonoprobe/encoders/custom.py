"""An encoder defined by a user's torch module."""

import copy
import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any

import torch
from transformers.utils import ModelOutput

from phonoprobe.audio import SAMPLE_RATE, Waveform
from phonoprobe.encoders.base import Encoder, generate_noise
from phonoprobe.errors import UserError


@dataclass(frozen=True, eq=False)
class CustomEncoder:
    """A torch module to pass to `extract_embeddings`.

    A copy of the module runs in evaluation mode on one waveform at a time, so `module` is never
    modified. All layers must have the same frame count and width.

    Args:
        module: The model. Without `preprocess`, its argument is a float32 tensor of 1 × samples:
            at most 30 s of audio at 16 kHz.
        stride: The distance between frame centers, in samples at 16 kHz (320 for 20 ms).
        first_frame_center: The center of frame 0 in samples: half the receptive field for
            unpadded convolutions (200 for wav2vec2), and 0 for centered windows.
        layers: The submodules whose outputs are the layers, in order, as objects or as names from
            `module.named_modules()`. Of a tuple output, the first item is used. By default the
            layers are the module's output: a tensor, a sequence of tensors, or its `hidden_states`.
        preprocess: A function from the 1 × samples tensor to the module's argument, or to a
            mapping of its keyword arguments. It runs on the CPU.
        channels_first: Whether layers are 1 × width × frames. By default they are
            1 × frames × width or frames × 1 × width.
        name: The encoder's name in stores and tables. By default, the module's class name.
        architecture: The architecture label in the store, such as "transformer" or "conformer".
    """

    module: torch.nn.Module
    _: KW_ONLY
    stride: int
    first_frame_center: int
    layers: Iterable[str | torch.nn.Module] | None = None
    preprocess: Callable[[torch.Tensor], Any] | None = None
    channels_first: bool = False
    name: str = ""
    architecture: str = "unknown"

    def __post_init__(self) -> None:
        if not isinstance(self.module, torch.nn.Module):
            raise UserError(f"module must be a torch.nn.Module, not {type(self.module).__name__}.")
        for key, minimum in (("stride", 1), ("first_frame_center", 0)):
            value = getattr(self, key)
            if not (isinstance(value, Integral) and minimum <= int(value) <= SAMPLE_RATE):
                raise UserError(
                    f"{key} must be an integer from {minimum} to {SAMPLE_RATE} (samples at 16 kHz),"
                    f" not {value!r}."
                )
            object.__setattr__(self, key, int(value))
        if not (self.preprocess is None or callable(self.preprocess)):
            raise UserError(f"preprocess must be callable, not {self.preprocess!r}.")
        object.__setattr__(self, "name", self.name or type(self.module).__name__)
        if self.layers is not None:
            is_single = isinstance(self.layers, str) or not isinstance(self.layers, Iterable)
            layers = [self.layers] if is_single else self.layers
            object.__setattr__(self, "layers", tuple(map(self._get_layer_name, layers)))

    def _get_layer_name(self, layer: object) -> str:
        submodules = dict(self.module.named_modules())
        for name, submodule in submodules.items():
            if layer is submodule or layer == name:
                return name
        names = ", ".join(list(submodules)[1:20])
        raise UserError(f"layers has {layer!r}, which is not a submodule of {self.name} ({names}).")

    def load_encoder(self) -> tuple[Encoder, dict[str, str]]:
        """Copy the module and validate it on noise. Return it with its checksums.

        The checksums identify the encoder when an extraction resumes. That of the output also
        covers `layers`, `preprocess`, `first_frame_center` and the module's code.
        """
        reader = _LayerReader(self).to("cpu", torch.float32).eval()

        @torch.no_grad()
        def compute_states(sample_count: int) -> list[torch.Tensor]:
            return reader(**self._create_inputs(generate_noise(sample_count)))

        reader.count_frames = self._infer_frame_counter(lambda n: compute_states(n)[0].shape[1])
        output = [*compute_states(SAMPLE_RATE), torch.tensor(self.first_frame_center)]
        encoder = Encoder(
            model=reader,
            blocks_path=None,
            preprocess=self._create_inputs,
            count_frames=reader.count_frames,
            stride=self.stride,
            first_frame_center=self.first_frame_center,
            architecture=self.architecture,
        )
        revision = _hash_tensors([*reader.parameters(), *reader.buffers()])
        return encoder, {"revision": revision, "output_checksum": _hash_tensors(output)}

    @torch.no_grad()
    def _create_inputs(self, waveform: Waveform) -> dict[str, Any]:
        features: Any = torch.tensor(waveform)[None]
        try:
            features = self.preprocess(features) if self.preprocess else features
            if not isinstance(features, Mapping):
                features = {"_input": torch.as_tensor(features)}
        except Exception as error:
            raise UserError(
                f"preprocess must map a tensor of shape (1, {len(waveform)}) to a tensor or a"
                f" mapping of keyword arguments ({error!r})."
            ) from error
        return {"_sample_count": len(waveform), **features}

    def _infer_frame_counter(self, measure_frames: Callable[[int], int]) -> Callable[[int], int]:
        """Return the frame count as a function of the sample count, and validate `stride`.

        Strided windows give `(sample_count + offset) // stride` frames, and bisection finds the
        offset. If the output has a fixed length, the frames centered in the audio are counted.
        """
        stride, length = self.stride, 2 * SAMPLE_RATE
        frame_count, step_count = measure_frames(length), length // stride
        increase = measure_frames(length + step_count * stride) - frame_count
        if increase == 0:
            return lambda n: max(1, -((self.first_frame_center - n) // stride))
        if increase != step_count:
            raise UserError(
                f"stride is {stride}, but {self.name} returns one frame per"
                f" {step_count * stride / increase:.0f} samples."
            )
        lengths = range(length, length + stride)
        threshold = length + bisect_right(lengths, frame_count, key=measure_frames)
        return lambda n: max(1, frame_count + 1 + (n - threshold) // stride)


class _LayerReader(torch.nn.Module):
    """A copy of a `CustomEncoder`'s module that returns each layer as 1 × frames × width."""

    def __init__(self, encoder: CustomEncoder) -> None:
        super().__init__()
        # deepcopy rejects the non-leaf tensors that torch.nn.utils.weight_norm stores.
        values = [value for part in encoder.module.modules() for value in vars(part).values()]
        detached = {id(v): v.detach().clone() for v in values if isinstance(v, torch.Tensor)}
        self.module = copy.deepcopy(encoder.module, detached)
        self.name, self.channels_first = encoder.name, encoder.channels_first
        self.layer_names: Any = encoder.layers
        self.count_frames: Callable[[int], int] = lambda sample_count: 1

    def forward(self, _sample_count: int, **inputs: Any) -> list[torch.Tensor]:
        states = self._collect_outputs(inputs)
        shapes = [tuple(s.shape) if torch.is_tensor(s) else type(s).__name__ for s in states]
        if all(torch.is_tensor(state) and state.dim() == 3 for state in states):
            states = [state.mT if self.channels_first else state for state in states]
            states = [state if len(state) == 1 else state.transpose(0, 1) for state in states]
            frame_count = self.count_frames(_sample_count)
            if len({state.shape for state in states}) == 1 and len(states[0]) == 1:
                if states[0].shape[1] >= frame_count:
                    return [state.float() for state in states]
                raise UserError(
                    f"{self.name} returned {states[0].shape[1]} frames for {_sample_count}"
                    f" samples, expected {frame_count}. Check stride and channels_first."
                )
        raise UserError(
            f"The layers of {self.name} must be one or more tensors of the same shape, 1 × frames ×"
            f" width, not {shapes}. Check layers and channels_first."
        )

    def _collect_outputs(self, inputs: dict[str, Any]) -> Sequence[Any]:
        outputs: dict[str, list[Any]] = {name: [] for name in self.layer_names or ()}

        def capture_output(name: str, module: torch.nn.Module, args: Any, output: Any) -> None:
            state = output[0] if isinstance(output, tuple | ModelOutput) else output
            # Later layers may modify the tensor in place.
            outputs[name].append(state.clone() if torch.is_tensor(state) else state)

        hooks = [
            self.module.get_submodule(name).register_forward_hook(partial(capture_output, name))
            for name in outputs
        ]
        try:
            output = self.module(inputs["_input"]) if "_input" in inputs else self.module(**inputs)
        except Exception as error:
            shapes = [tuple(tensor.shape) for tensor in inputs.values() if torch.is_tensor(tensor)]
            raise UserError(f"{self.name} failed on input of shape {shapes}: {error!r}") from error
        finally:
            for hook in hooks:
                hook.remove()
        if self.layer_names is None:
            output = getattr(output, "hidden_states", output)
            return output if isinstance(output, list | tuple) else [output]
        for name, calls in outputs.items():
            if len(calls) != 1:
                raise UserError(f"Layer {name!r} ran {len(calls)} times in one pass, expected 1.")
        return [outputs[name][0] for name in self.layer_names]


def _hash_tensors(tensors: Iterable[torch.Tensor]) -> str:
    hasher = hashlib.sha256()
    for tensor in tensors:
        hasher.update(tensor.detach().numpy().tobytes())
    return f"sha256-{hasher.hexdigest()[:24]}"
