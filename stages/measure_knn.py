"""Measure the KNN distances of one pair."""

from pydantic import RootModel

from phonoprobe.config.params import read_params
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.pipeline.stage import open_profile, replace_pair_output, run_stage
from phonoprobe.studies.fairness.knn import measure_knn_distances
from phonoprobe.studies.fairness.measurement_settings import KnnSettings, OutlierSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors
from phonoprobe.studies.fairness.study_design import StudyDesign


def main(profile: str, corpus: str, encoder: str) -> None:
    paths = open_profile(profile)
    design, output_directory = StudyDesign.load(paths.groups / corpus), paths.knn / corpus / encoder
    embeddings = Embeddings(paths.embeddings / corpus / encoder)
    vectors = PhoneVectors(
        embeddings, design.phonemes.phone, read_params("outliers", OutlierSettings)
    )
    token_count = read_params(f"corpora.{corpus}.knn_tokens", RootModel[int | None]).root
    settings = read_params("knn", KnnSettings)
    with replace_pair_output(output_directory) as directory:
        measure_knn_distances(vectors, design, token_count, settings, output_directory).save(
            directory
        )


run_stage(main)
