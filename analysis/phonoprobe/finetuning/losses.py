"""Gradient scaling between the heads and the encoder, and the contrastive loss on phone vectors."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from phonoprobe.embeddings.pooling import compute_middle_thirds, find_frame_ranges

EPSILON = 1e-5


def scale_gradient(state: torch.Tensor, factor: float) -> torch.Tensor:
    """Return `state` with its gradient multiplied by `factor`. A negative factor reverses it."""
    detached = state.detach()
    return detached + factor * (state - detached) if factor else detached


def mask_gradient_at_chance(segments: torch.Tensor, losses: torch.Tensor, class_count: int) -> None:
    """Zero the gradient of each segment whose loss is at or above chance, log(`class_count`).

    The loss is unbounded, so an encoder that kept maximizing it would sacrifice recognition.
    """
    if segments.requires_grad:
        mask = (losses < math.log(class_count))[:, None, None]
        segments.register_hook(lambda gradient: gradient * mask)


def pool_phone_vectors(state: torch.Tensor, frame_centers: NDArray, spans: NDArray) -> torch.Tensor:
    """Pool as the fairness study does: normalize over the utterance, average each middle third."""
    start, stop = find_frame_ranges(frame_centers, compute_middle_thirds(spans))[0].T[:, :, None]
    frame_indices = np.arange(len(state))
    weights = ((start <= frame_indices) & (frame_indices < stop)) / (stop - start)
    normalized = (state - state.mean(0)) * (state.var(0, correction=0) + EPSILON).rsqrt()
    return torch.from_numpy(weights).to(state) @ normalized


def compute_contrastive_loss(
    vectors: torch.Tensor, labels: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Return Khosla et al.'s supervised contrastive loss, over the anchors with a positive."""
    diagonal = torch.eye(len(labels), dtype=torch.bool, device=vectors.device)
    positives = (labels[:, None] == labels) & ~diagonal
    if not (anchors := positives.any(1)).any():
        return vectors.sum() * 0
    unit_vectors = torch.nn.functional.normalize(vectors, dim=1)
    logits = (unit_vectors @ unit_vectors.T / temperature).masked_fill(diagonal, -torch.inf)
    log_probabilities = logits[anchors].log_softmax(1).masked_fill(~positives[anchors], 0)
    return -(log_probabilities.sum(1) / positives[anchors].sum(1)).mean()
