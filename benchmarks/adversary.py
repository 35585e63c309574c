"""Test on the training speakers whether DET/DAT acts, so that its settings use no test speaker."""

from pathlib import Path

import pandas as pd

from phonoprobe.config.params import read_params
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.embeddings.extraction import embed_corpus
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.encoders.checkpoint import compute_directory_checksum
from phonoprobe.finetuning.examples import read_training_tables
from phonoprobe.finetuning.training_settings import TrainingSettings
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.pipeline.stage import read_profile, run_stage
from phonoprobe.studies.finetuning_effects.effect_settings import EffectSettings
from phonoprobe.studies.finetuning_effects.manipulation_measures import compute_speaker_accuracy
from phonoprobe.studies.finetuning_effects.manipulation_tokens import draw_tokens
from phonoprobe.studies.statistics import compute_speaker_variance, compute_t_interval

UTTERANCES_PER_SPEAKER = 8


def measure_speaker_accuracy(profile: str, checkpoint: Path, work_directory: Path) -> pd.DataFrame:
    """Return a new probe's accuracy per training speaker, with a column per classifier's layer."""
    paths, corpora = ProfilePaths(Path(), profile), read_profile(profile).finetuning.train_on
    settings = read_params("remedies", EffectSettings)
    store = work_directory / compute_directory_checksum(checkpoint)
    if not store.exists():
        utterances = read_training_tables(paths.training_manifests, corpora, "utterances")
        utterances = utterances[utterances.speaker.factorize()[0] < settings.speakers]
        utterances = utterances.groupby("speaker").head(UTTERANCES_PER_SPEAKER)
        phones = read_training_tables(paths.training_alignments, corpora, "phones")
        embed_corpus(
            utterances.reset_index(drop=True),
            phones[phones.utterance.isin(utterances.utterance)],
            EncoderEntry(model=str(checkpoint)),
            read_params("embedding", EmbeddingSettings).model_copy(update={"frames": 1}),
            store,
        )
    embeddings = Embeddings(store)
    tokens = draw_tokens(embeddings.phones, set(embeddings.phones.speaker), settings)
    training = read_params("finetuning.training", TrainingSettings)
    layers = training.get_loss_layers(embeddings.n_layers - 1)
    accuracies = {
        loss: compute_speaker_accuracy(embeddings, layers[loss], tokens, settings.strength)
        for loss in ("enhancing", "adversarial")
    }
    return pd.DataFrame(accuracies)


def main(profile: str, encoder: str, work_directory: Path) -> None:
    """Compare the checkpoints ENCODER-ctc and ENCODER-det-dat. WORK_DIRECTORY caches embeddings."""
    checkpoints = ProfilePaths(Path(), profile).checkpoints
    before, after = (
        measure_speaker_accuracy(profile, checkpoints / f"{encoder}-{run}", work_directory)
        for run in ("ctc", "det-dat")
    )
    for loss, changes in (after - before).items():
        change = compute_t_interval(changes.mean(), [compute_speaker_variance(changes)], 0.95)
        print(
            f"Speaker accuracy at the {loss} layer: {before[loss].mean():.3f} after ctc,"
            f" {change.value:+.3f} ({change.low:+.3f}, {change.high:+.3f}) with DET/DAT"
        )


if __name__ == "__main__":
    run_stage(main)
