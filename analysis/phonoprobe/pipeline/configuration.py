"""The schema of the whole of params.yaml, with the checks that span sections."""

from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from phonoprobe.alignment.aligner_settings import AlignmentSettings
from phonoprobe.config.params import PARAMS_PATH, Settings, load_yaml, read_params, validate_params
from phonoprobe.config.profile import Name, Pair, Profile, Study
from phonoprobe.corpora.download import DOWNLOAD_RECIPES, Source
from phonoprobe.corpora.labels import RelabelRule
from phonoprobe.corpora.manifest import DropLimitSettings
from phonoprobe.corpora.sampling import SampleSettings
from phonoprobe.corpora.synthetic.generation import ControlSettings
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.finetuning.schedule import Schedule
from phonoprobe.finetuning.training_settings import FinetuningSettings
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.measurement_settings import (
    FairnessProbeSettings,
    KnnSettings,
    OutlierSettings,
)
from phonoprobe.studies.fairness.speaker_groups import Variable
from phonoprobe.studies.fairness.speaker_splits import GroupSettings
from phonoprobe.studies.finetuning_effects.effect_settings import EffectSettings
from phonoprobe.studies.fingerprint import probe_tasks as fingerprint
from phonoprobe.studies.fingerprint.acoustics import AcousticSettings
from phonoprobe.studies.fingerprint.architecture_tests import StatisticsSettings
from phonoprobe.studies.fingerprint.fingerprint_tables import PeakSettings
from phonoprobe.studies.recognition.recognition_settings import RecognitionSettings


class CorpusSettings(Settings):
    """An entry of `corpora`."""

    obtain: str = ""
    studies: list[Study]
    sample: SampleSettings | None
    labels: dict[str, RelabelRule]
    variables: dict[str, Variable]
    knn_tokens: PositiveInt | None
    accents: list[str]
    probes: list[str] = Field(default=[])


class FingerprintSettings(Settings):
    """The `fingerprint` section."""

    acoustics: AcousticSettings
    probes: fingerprint.FingerprintProbeSettings
    peaks: PeakSettings
    statistics: StatisticsSettings


class Configuration(Settings):
    """All of params.yaml. `run` is the selected profile."""

    profiles: dict[Name, Profile]
    anchors: dict[Name, object] = Field(default={})
    run: Profile
    corpora: dict[Name, CorpusSettings]
    sources: dict[Name, Source]
    control: ControlSettings
    loss: DropLimitSettings
    alignment: AlignmentSettings
    embedding: EmbeddingSettings
    groups: GroupSettings
    outliers: OutlierSettings
    fairness: FairnessProbeSettings
    knn: KnnSettings
    diagnosis: DiagnosisSettings
    recognition: RecognitionSettings
    finetuning: FinetuningSettings
    remedies: EffectSettings
    fingerprint: FingerprintSettings

    @property
    def pairs(self) -> list[Pair]:
        """The pairs of the selected profile."""
        return self.run.list_pairs({name: entry.studies for name, entry in self.corpora.items()})

    @property
    def schedule(self) -> Schedule:
        """The fine-tuning schedule of the selected profile, which must have one."""
        key = f"profiles.{self.run.name}.finetuning.schedule"
        return validate_params(self.run.finetuning.schedule, Schedule, PARAMS_PATH, key)

    @model_validator(mode="after")
    def _validate_profile(self) -> Self:
        profile, name = self.run, self.run.name
        if self.profiles.get(name) != profile:
            raise ValueError(f"run must equal a profile; write `run: *{name}` and edit the profile")
        if unknown := set(profile.downloaded) - (self.sources.keys() & DOWNLOAD_RECIPES.keys()):
            raise ValueError(f"{min(unknown)} has no source; remove it from downloaded")
        download_directory = ProfilePaths(Path(), name).downloads
        if profile.downloaded and profile.recordings != download_directory:
            raise ValueError(f"downloads go to {download_directory}; set recordings to that")
        labels = list(profile.labels.values())
        if duplicates := {label for label in labels if labels.count(label) > 1}:
            raise ValueError(f"profiles.{name}.encoders lists {min(duplicates)} twice; keep one")
        if missing := set(profile.corpora) - self.corpora.keys():
            raise ValueError(f"corpora.{min(missing)} is missing; copy corpora.own under that name")
        return self

    @model_validator(mode="after")
    def _validate_token_counts(self) -> Self:
        stored_count = self.embedding.tokens_per_phoneme
        kept_count = stored_count and stored_count - self.outliers.count_max_outliers(
            np.array(stored_count)
        )
        for corpus in self.run.corpora:
            knn_count = self.corpora[corpus].knn_tokens or self.knn.max_tokens
            if knn_count <= self.knn.k:
                raise ValueError(f"knn.k must be below corpora.{corpus}.knn_tokens ({knn_count})")
            if kept_count and kept_count < max(knn_count, self.fairness.tokens):
                raise ValueError(
                    f"embedding.tokens_per_phoneme leaves {kept_count} after the outlier filter;"
                    f" raise it to cover fairness.tokens and corpora.{corpus}.knn_tokens"
                )
        return self

    @model_validator(mode="after")
    def _validate_finetuning(self) -> Self:
        grid = self.run.finetuning
        if missing := set(grid.train_on) - self.finetuning.corpora.keys():
            raise ValueError(f"finetuning.corpora.{min(missing)} is missing; add it, with a sample")
        if unweighted := set(grid.runs) - self.finetuning.losses.keys():
            raise ValueError(f"finetuning.losses.{min(unweighted)} is missing; add it")
        fairness_pairs = {pair[:2] for pair in self.pairs if "fairness" in pair.studies}
        for corpus, encoder in product(grid.evaluate_on, grid.encoders):
            if (corpus, encoder) not in fairness_pairs:
                raise ValueError(
                    f"the fairness study does not read {corpus} with {encoder}; remove one of them"
                    f" from profiles.{self.run.name}.finetuning"
                )
        if grid.schedule:
            Schedule.model_validate(grid.schedule)
        return self


def read_configuration(profile_name: str) -> Configuration:
    """Read and validate ./params.yaml, with `profile_name` as the selected profile."""
    params = load_yaml(PARAMS_PATH)
    if read_params("run.name", str) != profile_name:
        params["run"] = read_params(f"profiles.{profile_name}", dict)
    return validate_params(params, Configuration, PARAMS_PATH)
