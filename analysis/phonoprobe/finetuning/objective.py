"""The losses and metrics of a batch, in either training phase."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein

from phonoprobe.encoders.decoder import decode_greedy, encode_characters
from phonoprobe.finetuning.backbone import Backbone, States
from phonoprobe.finetuning.examples import Example
from phonoprobe.finetuning.heads import SPEAKER_HEADS, freeze_batch_norms
from phonoprobe.finetuning.losses import (
    compute_contrastive_loss,
    mask_gradient_at_chance,
    pool_phone_vectors,
    scale_gradient,
)
from phonoprobe.finetuning.training_settings import LossWeights

# Metric name -> its mean over the batch, and the number of items in that mean.
BatchMetrics = dict[str, tuple[torch.Tensor, int]]


class Objective(torch.nn.Module):
    """The sum of all losses. Every run trains every head; `weights` scales only encoder gradients.

    `source` returns an example's states: a `Backbone`, or a `StateCache` in the warm-up.
    """

    def __init__(
        self,
        source: Callable[[Example], States],
        heads: torch.nn.ModuleDict,
        weights: LossWeights,
        temperature: float,
    ) -> None:
        super().__init__()
        self.source, self.heads = source, heads
        self.weights, self.temperature = weights, temperature
        if isinstance(source, Backbone):
            freeze_batch_norms(heads)

    def forward(self, batch: Sequence[Example]) -> tuple[torch.Tensor, BatchMetrics]:
        device = next(self.parameters()).device
        outputs = [self.source(example) for example in batch]
        states = {head: [item[head].to(device).float() for item in outputs] for head in self.heads}
        factors = {"enhancing": self.weights.enhancing, "adversarial": -self.weights.adversarial}
        with torch.autocast(device.type, enabled=False):
            metrics = self._compute_ctc_metrics(batch, states["decoder"])
            for head in SPEAKER_HEADS:
                scaled_states = [scale_gradient(state, factors[head]) for state in states[head]]
                metrics |= self._compute_speaker_metrics(head, batch, scaled_states)
            if isinstance(backbone := self.source, Backbone):
                metrics |= self._compute_contrastive_metrics(backbone, batch, states["adversarial"])
        losses = [mean for name, (mean, _) in metrics.items() if name.endswith("_loss")]
        return torch.stack(losses).sum(), metrics

    def _compute_ctc_metrics(
        self, batch: Sequence[Example], states: list[torch.Tensor]
    ) -> BatchMetrics:
        texts, frame_counts = [example.text for example in batch], list(map(len, states))
        scores = self.heads["decoder"](torch.cat(states)).split(frame_counts)
        targets = torch.tensor(encode_characters("".join(texts)), device=states[0].device)
        padded = torch.nn.utils.rnn.pad_sequence(list(scores))
        loss = torch.nn.CTCLoss(reduction="sum")(padded, targets, frame_counts, [*map(len, texts)])
        metrics = {"ctc_loss": (loss / len(targets), len(targets))}
        if not self.training:
            edit_count = sum(map(Levenshtein.distance, texts, map(decode_greedy, scores)))
            metrics["cer"] = (torch.tensor(edit_count / len(targets)), len(targets))
        return metrics

    def _compute_speaker_metrics(
        self, head: str, batch: Sequence[Example], states: list[torch.Tensor]
    ) -> BatchMetrics:
        classifier: Any = self.heads[head]
        segments, indices = classifier.extract_segments(states)
        scores = classifier(segments)
        speakers = torch.tensor([batch[index].speaker for index in indices], device=scores.device)
        losses = torch.nn.functional.nll_loss(scores, speakers, reduction="none")
        if head == "adversarial":
            mask_gradient_at_chance(segments, losses, scores.shape[1])
        return {
            f"{head}_loss": (losses.mean(), len(indices)),
            f"{head}_accuracy": ((scores.argmax(1) == speakers).float().mean(), len(indices)),
        }

    def _compute_contrastive_metrics(
        self, backbone: Backbone, batch: Sequence[Example], states: list[torch.Tensor]
    ) -> BatchMetrics:
        vectors = [
            pool_phone_vectors(state, backbone.get_frame_centers(len(state)), example.spans)
            for example, state in zip(batch, states, strict=True)
        ]
        scaled_vectors = scale_gradient(torch.cat(vectors), self.weights.contrastive)
        phones = torch.tensor(np.concatenate([example.phones for example in batch]))
        loss = compute_contrastive_loss(
            scaled_vectors, phones.to(states[0].device), self.temperature
        )
        return {"contrastive_loss": (loss, len(phones))}
