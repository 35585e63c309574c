"""Train the decoder and the speaker classifiers on one frozen encoder."""

from phonoprobe.alignment.utterance_alignment import TRANSCRIPT_MISMATCH
from phonoprobe.config.params import read_params
from phonoprobe.finetuning.examples import read_training_tables
from phonoprobe.finetuning.schedule import WarmUpSchedule
from phonoprobe.finetuning.training_settings import TrainingSettings
from phonoprobe.finetuning.warm_up import warm_up_heads
from phonoprobe.pipeline.stage import open_profile, read_profile, replace_outputs, run_stage


def main(profile: str, encoder: str) -> None:
    selected, paths = read_profile(profile), open_profile(profile)
    corpora = selected.finetuning.train_on
    utterances = read_training_tables(paths.training_manifests, corpora, "utterances")
    dropped = read_training_tables(paths.training_alignments, corpora, "dropped")
    mismatches = dropped.utterance[dropped.reason == TRANSCRIPT_MISMATCH]
    with replace_outputs(paths.heads) as staging_directory:
        warm_up_heads(
            utterances[~utterances.utterance.isin(mismatches)].reset_index(drop=True),
            selected.encoders[encoder],
            selected.finetuning.runs,
            read_params(f"profiles.{profile}.finetuning.schedule.warm_up", WarmUpSchedule),
            read_params("finetuning.training", TrainingSettings),
            paths.heads / encoder,
            staging_directory / encoder,
        )


run_stage(main)
