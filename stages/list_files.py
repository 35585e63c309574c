"""List the files of a linked corpus that the profile uses."""

from phonoprobe.pipeline.listing import build_listing
from phonoprobe.pipeline.stage import open_profile, read_profile, replace_outputs, run_stage


def main(profile: str, corpus: str, training: bool = False) -> None:
    selected, paths = read_profile(profile), open_profile(profile)
    directory = paths.training_listings if training else paths.listings
    # A clone without the corpus keeps the listing that it pulled.
    if (selected.recordings / corpus).exists() or not (directory / corpus).exists():
        with replace_outputs(directory) as staging_directory:
            (staging_directory / corpus).write_text(
                build_listing(selected, corpus, training), "utf-8"
            )


run_stage(main)
