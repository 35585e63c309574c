"""Fine-tune one encoder with the losses of one run."""

from phonoprobe.config.params import read_params
from phonoprobe.finetuning.examples import read_training_tables
from phonoprobe.finetuning.joint import FinetuningPlan, finetune_encoder
from phonoprobe.finetuning.schedule import Schedule
from phonoprobe.finetuning.training_settings import LossWeights, TrainingSettings
from phonoprobe.io.tables import add_constant_columns, write_csvs
from phonoprobe.pipeline.stage import open_profile, read_profile, replace_outputs, run_stage


def main(profile: str, variant: str) -> None:
    selected, paths = read_profile(profile), open_profile(profile)
    (encoder, run), corpora = selected.variants[variant], selected.finetuning.train_on
    plan = FinetuningPlan(
        selected.encoders[encoder],
        run,
        read_params(f"finetuning.losses.{run}", LossWeights),
        read_params(f"profiles.{profile}.finetuning.schedule", Schedule),
        read_params("finetuning.training", TrainingSettings),
        paths.heads / encoder,
    )
    phones = read_training_tables(paths.training_alignments, corpora, "phones")
    tables = finetune_encoder(plan, phones, paths.checkpoints / variant)
    names = {"encoder": variant, "base": plan.entry.label, "run": run, "corpus": ", ".join(corpora)}
    tables |= add_constant_columns({"schedule": tables["schedule"]}, **names)
    with replace_outputs(paths.results / "training") as staging_directory:
        write_csvs(tables, staging_directory / variant)


if __name__ == "__main__":  # each process of a distributed run imports this file
    run_stage(main)
