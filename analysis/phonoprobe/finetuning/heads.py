"""The heads on the encoder's states: a character decoder and two x-vector speaker classifiers."""

from collections.abc import Sequence

import torch
from speechbrain.lobes.models.Xvector import Classifier, Xvector

from phonoprobe.encoders.decoder import Decoder, InputNorm
from phonoprobe.finetuning.schedule import WarmUpSchedule
from phonoprobe.finetuning.training_settings import TrainingSettings

SPEAKER_HEADS = ("enhancing", "adversarial")


class SpeakerClassifier(torch.nn.Module):
    """SpeechBrain's x-vector classifier, on fixed-length segments that need no padding."""

    def __init__(
        self, width: int, channels: int, speaker_count: int, settings: TrainingSettings
    ) -> None:
        super().__init__()
        self.segment_count, self.segment_length = settings.segments, settings.segment_frames
        self.norm = InputNorm(width)
        self.xvector = Xvector(
            in_channels=width, tdnn_channels=[channels] * 4 + [3 * channels], lin_neurons=channels
        )
        self.classifier = Classifier(
            [None, None, channels], lin_neurons=channels, out_neurons=speaker_count
        )

    def forward(self, segments: torch.Tensor) -> torch.Tensor:
        """Return each segment's log-probabilities over speakers."""
        return self.classifier(self.xvector(self.norm(segments)))[:, 0]

    def extract_segments(self, states: Sequence[torch.Tensor]) -> tuple[torch.Tensor, list[int]]:
        """Return segments of `states`, and the index in `states` that each comes from.

        Segments start at random frames in training mode, and tile each utterance otherwise.
        """
        max_starts = [max(0, len(state) - self.segment_length) for state in states]
        if self.training:
            indices = [i % len(states) for i in range(max(self.segment_count, len(states)))]
            starts = [(i, int(torch.randint(max_starts[i] + 1, ()))) for i in indices]
        else:
            starts = [
                (i, start)
                for i, max_start in enumerate(max_starts)
                for start in (*range(0, max_start, self.segment_length), max_start)
            ]
        offsets = torch.arange(self.segment_length)  # a shorter utterance wraps around
        segments = [states[i][(start + offsets) % len(states[i])] for i, start in starts]
        return torch.stack(segments), [i for i, _ in starts]


def create_heads(
    width: int, speaker_count: int, schedule: WarmUpSchedule, settings: TrainingSettings
) -> torch.nn.ModuleDict:
    """Return untrained heads, keyed like the `States` that they read."""
    heads = torch.nn.ModuleDict({"decoder": Decoder(width, schedule.decoder_width)})
    for name in SPEAKER_HEADS:
        heads[name] = SpeakerClassifier(width, schedule.xvector_width, speaker_count, settings)
    return heads


class _FrozenBatchNorm(torch.nn.Module):
    def __init__(self, norm: torch.nn.BatchNorm1d) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps
        self.register_buffer("mean", norm.running_mean)
        self.register_buffer("variance", norm.running_var)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        statistics = self.get_buffer("mean"), self.get_buffer("variance")
        return torch.nn.functional.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)


def freeze_batch_norms(heads: torch.nn.Module) -> None:
    """Freeze the running statistics, since a joint-phase batch has too few speakers for them."""
    for name, module in list(heads.named_modules()):
        if isinstance(module, torch.nn.BatchNorm1d):
            heads.set_submodule(name, _FrozenBatchNorm(module))
