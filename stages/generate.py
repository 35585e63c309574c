"""Generate the control corpus, or its training speakers."""

from phonoprobe.config.params import read_params
from phonoprobe.corpora.synthetic.generation import ControlSettings, generate_control_corpus
from phonoprobe.pipeline.stage import read_profile, run_stage


def main(profile: str, corpus: str) -> None:
    selected = read_profile(profile)
    generate_control_corpus(
        read_params("control", ControlSettings),
        selected.recordings / corpus,
        corpus in selected.finetuning.train_on,
    )


run_stage(main)
