"""Measure, per speaker, the change that each training method should cause in the embeddings."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from phonoprobe.embeddings.store import HYPOTHESES_FILE_NAME, Embeddings
from phonoprobe.finetuning.training_settings import TrainingSettings
from phonoprobe.probes.logistic import fit_logistic
from phonoprobe.studies.fairness.speaker_groups import select_compared_speakers
from phonoprobe.studies.finetuning_effects.effect_settings import (
    EffectSettings,
    VariantMeasurements,
)
from phonoprobe.studies.finetuning_effects.manipulation_tokens import draw_tokens

MIN_SPEAKER_COUNT = 3


def measure_variant(
    variant: Embeddings,
    base: Embeddings,
    groups: pd.DataFrame,
    training: TrainingSettings,
    settings: EffectSettings,
) -> VariantMeasurements:
    """Reduce a variant's embeddings to the tables that `build_finetuning_tables` reads.

    Args:
        variant: The fine-tuned encoder's embeddings of a corpus.
        base: The base encoder's embeddings of the same corpus.
        groups: The corpus's group assignments. Only compared speakers are sampled.
        training: The training settings, which determine the layer of each loss.
        settings: The sample sizes, seed and probe regularization.
    """
    decoded = pd.read_parquet(variant.directory / HYPOTHESES_FILE_NAME)
    hypotheses = decoded.rename(columns={"text": "hypothesis"})
    tokens = draw_tokens(base.phones, set(select_compared_speakers(groups).speaker), settings)
    if tokens.speaker.nunique() < MIN_SPEAKER_COUNT:
        return VariantMeasurements(hypotheses)
    token_sample = {
        "speakers": tokens.speaker.nunique(),
        "one_utterance": tokens.speaker[tokens.one_utterance].nunique(),
    }
    loss_layers = training.get_loss_layers(base.n_layers - 1)
    measures, base_measures = (
        _compute_measures(embeddings, base, tokens, loss_layers, settings.strength)
        for embeddings in (variant, base)
    )
    return VariantMeasurements(hypotheses, pd.DataFrame([token_sample]), measures, base_measures)


def _compute_measures(
    embeddings: Embeddings,
    base: Embeddings,
    tokens: pd.DataFrame,
    loss_layers: Mapping[str, int],
    l2_penalty: float,
) -> pd.DataFrame:
    last_layer, contrastive_layer = embeddings.n_layers - 1, loss_layers["contrastive"]
    values = {("movement", last_layer): compute_movement(embeddings, base, last_layer, tokens)}
    for prefix, loss in (("enhanced", "enhancing"), ("adversarial", "adversarial")):
        accuracy = compute_speaker_accuracy(embeddings, loss_layers[loss], tokens, l2_penalty)
        values[f"{prefix}_speaker_accuracy", loss_layers[loss]] = accuracy
    values["cohesion", contrastive_layer] = compute_cohesion(embeddings, contrastive_layer, tokens)
    return pd.concat(values, names=["measure", "layer", "speaker"]).rename("value").reset_index()


def compute_speaker_accuracy(
    embeddings: Embeddings, layer: int, tokens: pd.DataFrame, l2_penalty: float
) -> pd.Series:
    """Return each speaker's accuracy under a new linear speaker probe, on held-out phones.

    It reads the `plain` view: utterance normalization removes much of the speaker information.
    """
    x, is_test = embeddings.layer(layer, "plain", tokens.index.to_numpy()), tokens.test.to_numpy()
    y, speakers = pd.factorize(tokens.speaker)
    probe = fit_logistic(x[~is_test], y[~is_test], len(speakers), l2_penalty)
    is_correct = pd.Series(probe.predict_classes(x[is_test]) == y[is_test])
    return is_correct.groupby(speakers[y[is_test]]).mean()


def compute_cohesion(embeddings: Embeddings, layer: int, tokens: pd.DataFrame) -> pd.Series:
    """Return each speaker's mean same-phoneme minus different-phoneme cosine to other speakers.

    A token is ignored if no other speaker has its phoneme.
    """
    vectors = _read_unit_vectors(embeddings, layer, tokens)
    phones, cohesion = tokens.phone.to_numpy(), {}
    for speaker, indices in tokens.groupby("speaker").indices.items():
        is_other_speaker = (tokens.speaker != speaker).to_numpy()
        phonemes, classes = np.unique(phones[indices], return_inverse=True)
        is_match = pd.DataFrame((phonemes[:, None] == phones) & is_other_speaker)
        same_weights, different_weights = (
            mask.div(mask.sum(axis=1), axis=0) for mask in (is_match, ~is_match & is_other_speaker)
        )
        contrasts = (same_weights - different_weights).to_numpy(np.float32) @ vectors
        token_cohesion = np.einsum("nd,nd->n", vectors[indices], contrasts[classes])
        cohesion[speaker] = pd.Series(token_cohesion).mean()
    return pd.Series(cohesion, dtype=float)


def compute_movement(
    embeddings: Embeddings, base: Embeddings, layer: int, tokens: pd.DataFrame
) -> pd.Series:
    """Return each speaker's mean cosine distance between `embeddings` and `base`."""
    vectors = _read_unit_vectors(embeddings, layer, tokens)
    offsets = vectors - _read_unit_vectors(base, layer, tokens)
    distances = np.einsum("nd,nd->n", offsets, offsets) / 2
    return pd.Series(distances, tokens.index, float).groupby(tokens.speaker).mean()


def _read_unit_vectors(embeddings: Embeddings, layer: int, tokens: pd.DataFrame) -> np.ndarray:
    return normalize(embeddings.layer(layer, "normalised", tokens.index.to_numpy()))
