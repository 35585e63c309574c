"""Measure the false-positive rate, the interval coverage and the power of the diagnosis.

Real speakers are assigned to two random groups, so the groups do not truly differ. A fault is then
injected into one group's vectors, and the pipeline's splits, probes, matching,
decomposition and decision rule are applied. The layer and the L2 penalty are fixed, since the
pipeline selects them on other speakers.
"""

import tempfile
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from phonoprobe.config.params import read_default_params
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.embeddings.extraction import embed_corpus
from phonoprobe.embeddings.pooling import compute_middle_thirds, find_frame_ranges
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.execution.checkpointing import map_with_checkpoints, open_checkpoint_directory
from phonoprobe.io.tables import Tables, write_csv
from phonoprobe.pipeline.stage import run_stage
from phonoprobe.probes.linear import Matrix, Scaler
from phonoprobe.studies.fairness.diagnosis_rule import (
    FINDING_VERDICTS,
    PARTS,
    DiagnosisSettings,
    diagnose_group,
)
from phonoprobe.studies.fairness.gap_decomposition import decompose_gaps
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings, OutlierSettings
from phonoprobe.studies.fairness.phone_vectors import (
    PhoneVectors,
    Tokens,
    compute_phoneme_means,
    concatenate_tokens,
    limit_token_reader,
    remove_outliers,
)
from phonoprobe.studies.fairness.probe_grid import fit_probe_grid
from phonoprobe.studies.fairness.speaker_splits import GroupSettings, draw_splits
from phonoprobe.studies.fairness.study_design import StudyDesign
from phonoprobe.studies.fairness.token_matching import TokenStrata

GROUP_SETTINGS = read_default_params("groups", GroupSettings)
OUTLIER_SETTINGS = read_default_params("outliers", OutlierSettings)
PROBE_SETTINGS = read_default_params("fairness", FairnessProbeSettings)
DIAGNOSIS_SETTINGS = read_default_params("diagnosis", DiagnosisSettings)
CORPUS, GROUP_SIZE, COARSE_STRIDE_SECONDS = "speech-accent-archive", 30, 0.08
PLANTED_PARTS = ("bias", "between_speaker", "within_speaker")


class Case(NamedTuple):
    """A `fault` of some `size`, and its number of trials.

    For `bias`, `size` is the fraction by which each phoneme's mean moves toward another's. For the
    two kinds of variance, it is relative to each channel's standard deviation within phonemes. For
    `slower`, it is the factor on the group's durations, with frames pooled to 80 ms.
    """

    fault: str
    size: float
    trial_count: int


# The sizes of the three faults cost 5 to 10 points of F1.
CASES = [
    *(Case("bias", size, 20) for size in (0.155, 0.215, 0.315)),
    *(Case("between_speaker", size, 20) for size in (1.25, 1.4, 1.75)),
    *(Case("within_speaker", size, 20) for size in (1.35, 1.5, 1.87)),
    Case("split seed", 0, 10),
    Case("disjoint text", 0, 10),
    Case("bias in the reference", 0.215, 10),
    Case("within_speaker in the reference", 1.5, 10),
    Case("slower", 1.15, 10),
    Case("slower, unmatched", 1.15, 10),
    Case("nothing", 0, 200),
]


@dataclass
class Population:
    """The Speech Accent Archive at one `layer` of `encoder`, in the profile directory `data`."""

    data: Path
    encoder: str
    layer: int

    @cached_property
    def design(self) -> StudyDesign:
        """The pipeline's design. The store has only its speakers and phonemes."""
        return StudyDesign.load(self.data / "groups" / CORPUS)

    @cached_property
    def vectors(self) -> PhoneVectors:
        """The stored vectors of the target phonemes."""
        store = Embeddings(self.data / "embeddings" / CORPUS / self.encoder)
        return PhoneVectors(store, self.design.phonemes.phone, OUTLIER_SETTINGS)

    @cached_property
    def speakers(self) -> pd.DataFrame:
        """The speakers that the pipeline compares."""
        speakers = pd.read_parquet(self.data / "manifests" / CORPUS / "speakers.parquet")
        return speakers[speakers.speaker.isin(self.design.members.speaker)]

    @cached_property
    def tokens(self) -> dict[str, Tokens]:
        """The tokens of each speaker."""
        reader = limit_token_reader(self.vectors.create_reader(self.layer), PROBE_SETTINGS.tokens)
        return {speaker: reader(speaker) for speaker in self.speakers.speaker}

    @cached_property
    def natives(self) -> list[str]:
        """The native speakers of English."""
        return list(self.speakers.speaker[self.speakers.first_language == "english"])

    @cached_property
    def moments(self) -> tuple[Matrix, Matrix]:
        """The native speakers' phoneme means, and each channel's standard deviation about them."""
        tokens = concatenate_tokens(self.tokens.__getitem__, self.natives)
        means = compute_phoneme_means(tokens, GROUP_SETTINGS.phonemes)
        return means, (tokens.x - means[tokens.y]).std(axis=0)

    @cached_property
    def coarse_tokens(self) -> dict[float, dict[str, Tokens]]:
        """The native speakers' tokens from frames of 80 ms, at normal speed and slowed.

        Slowing the frame sequence by a factor equals pooling it over spans shorter by that factor.
        """
        factors = {1.0, *(case.size for case in CASES if case.fault.startswith("slower"))}
        utterances = pd.read_parquet(self.data / "manifests" / CORPUS / "utterances.parquet")
        utterances = utterances[utterances.speaker.isin(self.natives)]
        grids = [
            pd.DataFrame({"start": np.arange(row.start, row.end - stride, stride)})
            .eval(f"end = start + {stride}")
            .assign(utterance=row.utterance, phone=str(factor), word="", word_index=0)
            for row in utterances.itertuples()
            for factor, stride in ((factor, COARSE_STRIDE_SECONDS / factor) for factor in factors)
        ]
        settings = read_default_params("embedding", EmbeddingSettings)
        settings = settings.model_copy(update={"tokens_per_phoneme": None, "frames": 1})
        entry = EncoderEntry(model=self.vectors.store.metadata["checkpoint"])
        with tempfile.TemporaryDirectory() as directory:
            grid = pd.concat(grids).sort_values(["utterance", "start"])
            embed_corpus(utterances, grid, entry, settings, Path(directory, "store"))
            store = Embeddings(Path(directory, "store"))
            frames, tables = store.layer(self.layer), store.phones.groupby(["phone", "speaker"])
        result: dict[float, dict[str, Tokens]] = {factor: {} for factor in factors}
        for (factor, speaker), table in tables:
            tokens, x = self.tokens[speaker], Scaler.fit_transform(frames[table.index])[1]
            spans = self.vectors.store.phones[["start", "end"]].to_numpy()[tokens.rows]
            centers = (table.start + table.end).to_numpy() / 2
            ranges = find_frame_ranges(centers, compute_middle_thirds(spans))[0]
            tokens = replace(tokens, x=np.array([x[start:end].mean(0) for start, end in ranges]))
            tokens = remove_outliers(tokens, GROUP_SETTINGS.phonemes, OUTLIER_SETTINGS.z)
            result[float(factor)][speaker] = tokens
        return result


def run_trial(population: Population, l2_penalty: float, job: tuple[Case, int]) -> Tables:
    """Assign speakers to the groups "reference" and "group" once, and diagnose the latter."""
    (fault, size, _), seed = job
    rng = np.random.default_rng(0 if fault == "split seed" else seed)
    # Half of the trials without a fault draw from all speakers, who are more heterogeneous.
    pool = list(population.tokens) if fault == "nothing" and seed % 2 else population.natives
    speakers = rng.choice(pool, 2 * GROUP_SIZE, replace=False).tolist()
    members = population.speakers.set_index("speaker").loc[speakers, ["gender"]].reset_index()
    members = members.assign(variable="random", group=np.repeat(["reference", "group"], GROUP_SIZE))
    affected = set(speakers[:GROUP_SIZE] if fault.endswith("reference") else speakers[GROUP_SIZE:])
    (means, std), phones = population.moments, population.vectors.store.phones
    order = rng.permutation(len(means))
    shifts = means[np.roll(order, 1)[order.argsort()]] - means
    is_second_half = (phones.word_index > phones.word_index.median()).to_numpy()

    @cache
    def read_tokens(speaker: str) -> Tokens:
        tokens, is_affected = population.tokens[speaker], speaker in affected
        if fault == "disjoint text":
            return tokens.select_rows(is_second_half[tokens.rows] == is_affected)
        if fault.startswith("slower"):
            return population.coarse_tokens[size if is_affected else 1][speaker]
        if not is_affected or not size:
            return tokens
        if fault.startswith("bias"):
            offsets = shifts[tokens.y]
        elif fault.startswith("between_speaker"):
            offsets = std * rng.standard_normal(means.shape, np.float32)[tokens.y]
        else:
            offsets = std * rng.standard_normal(tokens.x.shape, np.float32)
        return replace(tokens, x=tokens.x + np.float32(size) * offsets)

    if fault.startswith("slower"):
        factors = np.where(phones.speaker.isin(affected), size, 1)
        durations = np.nan if fault.endswith("unmatched") else factors * (phones.end - phones.start)
        phones = phones.assign(end=phones.start + durations)
    splits = draw_splits(members, GROUP_SETTINGS.model_copy(update={"seed": seed}))
    phonemes, strata = population.vectors.phonemes, TokenStrata.from_phones(phones)
    grid = fit_probe_grid(read_tokens, splits, len(phonemes), [l2_penalty], ["reference"])
    parts = decompose_gaps(read_tokens, strata, splits, "reference", phonemes, grid.probes)
    diagnosis = diagnose_group(parts, 2, DIAGNOSIS_SETTINGS)
    row = {"fault": fault, "size": size, "seed": seed, "verdict": diagnosis.verdict}
    for name, estimate in diagnosis.parts.items():
        row |= estimate.to_columns(name)
    for name, estimate in diagnosis.reference_parts.items():
        row |= estimate.to_columns(f"reference_probe_{name}")
    return {"trials": pd.DataFrame([row])}


def summarize_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Return a column per case: verdict counts, mean parts in points, coverage and interval widths.

    A finding is `correct` if it names only the planted part, and `incorrect` otherwise. An interval
    covers if it contains zero without a fault, or else the mean over the case's trials.
    """
    columns = {}
    for (fault, size), rows in trials.groupby(["fault", "size"], sort=False):
        is_between = rows.between_speaker < rows.within_speaker
        spread = np.where(is_between, "between_speaker", "within_speaker")
        is_correct = rows.verdict.mask(rows.verdict == "variance", spread) == fault
        widths = rows.gap_high - rows.gap_low
        column = {"trials": len(rows), "correct": is_correct.sum()}
        column["incorrect"] = (rows.verdict.isin(FINDING_VERDICTS) & ~is_correct).sum()
        column |= rows.verdict.value_counts().to_dict()
        for part in (*PARTS, *(f"reference_probe_{name}" for name in PARTS[:3])):
            expected = 0 if fault == "nothing" else rows[part].mean()
            covers = (rows[f"{part}_low"] <= expected) & (expected <= rows[f"{part}_high"])
            column |= {f"mean {part}": 100 * rows[part].mean(), f"{part} covers": covers.mean()}
        if fault in PLANTED_PARTS:
            column["fraction attributed"] = rows[fault].mean() / rows.gap.mean()
        column["gap excludes zero"] = ((rows.gap_low > 0) | (rows.gap_high < 0)).sum()
        column["widest / narrowest"] = widths.max() / widths.min()
        columns[fault, size] = column
    return pd.DataFrame(columns)


def main(
    data: Path,
    output_file: Path,
    encoder: str = "whisper-tiny",
    layer: int = 4,
    strength: float = 300,
    first_seed: int = 1000,
) -> None:
    """Run on the profile directory DATA, such as data/open, and write the trials to OUTPUT_FILE."""
    population = Population(data, encoder, layer)
    jobs = [(case, first_seed + index) for case in CASES for index in range(case.trial_count)]
    settings = GROUP_SETTINGS, OUTLIER_SETTINGS, PROBE_SETTINGS, DIAGNOSIS_SETTINGS
    inputs = population.vectors.store, layer, strength, jobs, *settings
    job = partial(run_trial, population, strength)
    with open_checkpoint_directory(output_file, *inputs) as directory:
        trials = map_with_checkpoints(job, jobs, directory, "Running trials", "serial")["trials"]
        write_csv(trials, output_file)
    print(summarize_trials(trials).round(3).to_string())


if __name__ == "__main__":
    run_stage(main)
