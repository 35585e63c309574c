"""Assign a corpus's speakers to groups and splits."""

import pandas as pd

from phonoprobe.alignment.drop_limits import check_alignment_losses
from phonoprobe.config.params import read_params
from phonoprobe.corpora.labels import RelabelRule, relabel_speakers
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.io.tables import read_parquets
from phonoprobe.pipeline.stage import open_profile, run_stage, save_tables
from phonoprobe.studies.fairness.speaker_groups import Variable, assign_groups
from phonoprobe.studies.fairness.speaker_splits import GroupSettings
from phonoprobe.studies.fairness.study_design import build_study_design
from phonoprobe.studies.recognition.group_members import add_intersection_columns


def main(profile: str, corpus: str) -> None:
    paths = open_profile(profile)
    manifest, alignment = (
        Manifest.load(paths.manifests / corpus),
        read_parquets(paths.alignments / corpus),
    )
    rules = read_params(f"corpora.{corpus}.labels", dict[str, RelabelRule])
    variables = read_params(f"corpora.{corpus}.variables", dict[str, Variable])
    speakers = add_intersection_columns(relabel_speakers(manifest.speakers, rules), variables)
    settings = read_params("groups", GroupSettings)
    check_alignment_losses(
        alignment["dropped"],
        manifest.utterances,
        assign_groups(speakers, set(speakers.speaker), variables, settings),
        read_params("loss", DropLimitSettings),
    )
    design = build_study_design(
        manifest.utterances,
        speakers,
        alignment["phones"],
        pd.concat([manifest.dropped, alignment["dropped"]]),
        variables,
        settings,
    )
    save_tables(design, paths.groups / corpus)


run_stage(main)
