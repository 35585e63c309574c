"""Train the fairness study's phoneme probes on one pair."""

from phonoprobe.config.params import read_params
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.pipeline.stage import open_profile, replace_pair_output, run_stage
from phonoprobe.studies.fairness.group_probing import probe_groups
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings, OutlierSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors
from phonoprobe.studies.fairness.study_design import StudyDesign


def main(profile: str, corpus: str, encoder: str) -> None:
    paths = open_profile(profile)
    design, output_directory = (
        StudyDesign.load(paths.groups / corpus),
        paths.probes / corpus / encoder,
    )
    embeddings = Embeddings(paths.embeddings / corpus / encoder)
    vectors = PhoneVectors(
        embeddings, design.phonemes.phone, read_params("outliers", OutlierSettings)
    )
    settings = read_params("fairness", FairnessProbeSettings)
    with replace_pair_output(output_directory) as directory:
        probe_groups(vectors, design, settings, output_directory).save(directory)


run_stage(main)
