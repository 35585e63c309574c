"""KNN distance: the spread of one speaker's tokens of one phoneme.

The distance decreases as the token count grows, so every speaker is measured on the same phonemes
and the same number of tokens of each.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import eigh

from phonoprobe.execution.checkpointing import map_with_checkpoints, open_checkpoint_directory
from phonoprobe.io.tables import Tables, TableSet, add_constant_columns
from phonoprobe.probes.linear import Matrix, Scaler
from phonoprobe.studies.fairness.measurement_settings import KnnSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors, TokenReader, limit_token_reader
from phonoprobe.studies.fairness.study_design import StudyDesign

EXAMPLE_PHONEME_COUNT = 4
EMPTY_DISTANCES = pd.DataFrame(
    {"variable": "", "layer": 0, "speaker": "", "phone": "", "knn": 0.0, "to_mean": 0.0}, [0]
).head(0)


@dataclass(frozen=True)
class KnnDistances(TableSet):
    """The KNN distances of one corpus and encoder. All tables are empty if tokens are too few.

    Attributes:
        distances: `knn` and `to_mean` by layer, sample (`variable`), speaker and phone.
        samples: The token count, phoneme count and k of each sample.
        example: One speaker's tokens on the first two principal components, at each layer.
        half_distances: `half_knn` by layer and speaker, on the even tokens of the sample of all
            words, with k reduced to fit their count. The probes' `half_f1` uses the odd tokens, so
            the two share none.
    """

    distances: pd.DataFrame = field(default_factory=EMPTY_DISTANCES.copy)
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    example: pd.DataFrame = field(default_factory=pd.DataFrame)
    half_distances: pd.DataFrame | None = None

    def select_all_words(self) -> pd.DataFrame:
        """Return the distances on the sample of all words, without the `variable` column."""
        return self.distances[self.distances.variable == ""].drop(columns="variable")


@dataclass(frozen=True)
class Coverage:
    """`speakers` who have `token_count` tokens of each of `phonemes` after outlier removal."""

    token_count: int
    phonemes: list[int]
    speakers: list[str]


@dataclass(frozen=True)
class KnnSample:
    """The tokens to measure: of the shared words of `variable`, or of all words if it is empty."""

    variable: str
    coverage: Coverage
    row_mask: NDArray[np.bool_]

    def create_reader(self, reader: TokenReader) -> TokenReader:
        """Limit `reader` to exactly `coverage.token_count` tokens of each covered phoneme."""
        return limit_token_reader(reader, self.coverage.token_count, self.row_mask)


def compute_principal_scores(x: Matrix, variance_kept: float) -> Matrix:
    """Standardize `x` and project it on the fewest components that explain `variance_kept`."""
    z = Scaler.fit_transform(x)[1]
    is_wide = len(z) < z.shape[1]
    # NumPy's eigh would compute in float64.
    gram = z @ z.T if is_wide else z.T @ z
    values, vectors = eigh(gram.T, driver="evd", overwrite_a=True, check_finite=False)
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    count = values.cumsum().searchsorted(variance_kept * values.sum(), side="right") + 1
    components = np.ascontiguousarray(vectors[:, :count])
    return components * np.sqrt(values[:count]) if is_wide else z @ components


def compute_neighbor_distances(scores: Matrix, k: int) -> NDArray[np.floating]:
    """Return each phoneme's mean squared distance to the `k` nearest tokens, and to the mean.

    `scores` has shape phonemes × tokens × components, and the result phonemes × 2.
    """
    token_count = scores.shape[1]
    scores = scores - scores.sum(axis=1, keepdims=True) / token_count
    products = scores @ scores.mT
    to_mean = products.diagonal(axis1=1, axis2=2)
    pairwise = to_mean[:, :, None] + to_mean[:, None, :] - 2 * products
    pairwise.sort(axis=2)
    nearest = pairwise[:, :, 1 : k + 1]  # index 0 is the token itself
    return np.array([nearest.sum(axis=(1, 2)) / k, to_mean.sum(axis=1)]).T / token_count


def compute_phoneme_distances(x: Matrix, token_count: int, settings: KnnSettings) -> NDArray:
    """Return one speaker's neighbor distances. `x` has `token_count` adjacent rows per phoneme."""
    scores = compute_principal_scores(x, settings.variance_kept)
    return compute_neighbor_distances(scores.reshape(-1, token_count, scores.shape[1]), settings.k)


def select_coverage(
    usable_counts: pd.DataFrame, candidates: Iterable[int], min_fraction: float, min_phonemes: int
) -> Coverage | None:
    """Select the first token count in `candidates` that covers `min_phonemes`, if any does.

    `usable_counts` has shape speakers × phonemes. Phonemes are added in order of decreasing
    coverage while at least `min_fraction` of the speakers have enough tokens of all of them.
    """
    for token_count in candidates:
        is_covered = usable_counts >= token_count
        order = is_covered.columns[np.argsort(-is_covered.sum().to_numpy(), kind="stable")]
        has_all = is_covered[order].cummin(axis=1)
        phoneme_count = int((has_all.mean() >= min_fraction).sum())
        if phoneme_count >= min_phonemes:
            speakers = usable_counts.index[has_all.iloc[:, phoneme_count - 1]]
            return Coverage(token_count, sorted(order[:phoneme_count]), list(speakers))
    return None


def draw_knn_sample(
    vectors: PhoneVectors,
    speakers: Collection[str],
    candidates: Iterable[int],
    settings: KnnSettings,
    variable: str = "",
    words: Collection[str] | None = None,
) -> KnnSample | None:
    """Draw a sample that is the same for every layer and encoder; None if tokens are too few."""
    phones, table = vectors.store.phones, vectors.table[vectors.table.speaker.isin(speakers)]
    row_mask = np.ones(len(phones), bool) if words is None else vectors.get_word_mask(words)
    cells = table.assign(allowed=row_mask[table.index]).groupby(["speaker", "y"]).allowed
    usable_counts = cells.sum() - vectors.outliers.count_max_outliers(cells.size().to_numpy())
    candidates = [token_count for token_count in candidates if token_count > settings.k]
    coverage = select_coverage(
        usable_counts.unstack(fill_value=0), candidates, settings.coverage, settings.min_phonemes
    )
    if coverage is None:
        return None
    is_covered = phones.phone.isin([vectors.phonemes[index] for index in coverage.phonemes])
    return KnnSample(variable, coverage, row_mask & is_covered.to_numpy())


def draw_knn_samples(
    vectors: PhoneVectors, design: StudyDesign, token_count: int | None, settings: KnnSettings
) -> list[KnnSample]:
    """Draw the sample of all words, then that of each variable with enough shared words."""
    speakers = design.members.speaker
    candidates = [token_count] if token_count else range(settings.max_tokens, 0, -1)
    if speakers.empty or not (sample := draw_knn_sample(vectors, speakers, candidates, settings)):
        return []
    samples, candidates = [sample], range(sample.coverage.token_count, 0, -1)
    for variable, speakers in design.members.groupby("variable", sort=False).speaker:
        words = design.words.word[design.words.variable == variable]
        if sample := draw_knn_sample(vectors, speakers, candidates, settings, variable, words):
            samples.append(sample)
    return samples


def measure_knn_distances(
    vectors: PhoneVectors,
    design: StudyDesign,
    token_count: int | None,
    settings: KnnSettings,
    output_directory: Path,
) -> KnnDistances:
    """Measure every layer on `token_count` tokens per phoneme, or on the maximum if it is None.

    Only checkpoints are written, beside `output_directory`; the caller saves the result.
    """
    if not (samples := draw_knn_samples(vectors, design, token_count, settings)):
        return KnnDistances()
    job, layers = partial(_measure_layer, vectors, samples, settings), range(vectors.store.n_layers)
    description = f"KNN distances in {vectors.store.metadata['model']}"
    inputs = (vectors.store, vectors.outliers, token_count, settings, *vars(design).values())
    with open_checkpoint_directory(output_directory, *inputs) as directory:
        tables = map_with_checkpoints(job, layers, directory, description, "processes")
    sizes = [(s.variable, s.coverage.token_count, len(s.coverage.phonemes)) for s in samples]
    size_table = pd.DataFrame(sizes, columns=["variable", "tokens", "phonemes"])
    return KnnDistances(**tables, samples=size_table.assign(k=settings.k))


def _measure_layer(
    vectors: PhoneVectors, samples: list[KnnSample], settings: KnnSettings, layer: int
) -> Tables:
    reader = vectors.create_reader(layer, [y for s in samples for y in s.coverage.phonemes])
    half_token_count = (samples[0].coverage.token_count + 1) // 2
    half_settings = settings.model_copy(update={"k": min(settings.k, half_token_count - 1)})
    tables, half_distances = [], {}
    cache: dict[bytes, NDArray] = {}  # the samples coincide if all speakers read the same text
    for sample in samples:
        coverage, values = sample.coverage, []
        for speaker in coverage.speakers:
            tokens = reader(speaker)
            mask = tokens.mark_first_tokens(coverage.token_count, sample.row_mask)
            if (key := tokens.rows[mask].tobytes()) not in cache:
                tokens = tokens.select_rows(mask)
                cache[key] = compute_phoneme_distances(tokens.x, coverage.token_count, settings)
                if not sample.variable and half_settings.k:  # one token has no neighbors
                    half = tokens.select_half(0).x
                    distances = compute_phoneme_distances(half, half_token_count, half_settings)
                    half_distances[speaker] = distances[:, 0].mean()
            values.append(cache[key])
        phones = pd.Index([vectors.phonemes[index] for index in coverage.phonemes])
        knn, to_mean = np.concatenate(values).T
        columns = {
            "variable": sample.variable,
            "speaker": pd.Index(coverage.speakers).repeat(len(phones)),
            "phone": phones[np.arange(len(knn)) % len(phones)],
        }
        tables.append(pd.DataFrame(columns | {"knn": knn, "to_mean": to_mean}))
    results = {
        "distances": pd.concat(tables, ignore_index=True),
        "example": _project_example(vectors, samples[0], reader, settings),
    }
    if half_distances:
        half_columns = {"speaker": list(half_distances), "half_knn": list(half_distances.values())}
        results["half_distances"] = pd.DataFrame(half_columns)
    return add_constant_columns(results, layer=layer)


def _project_example(
    vectors: PhoneVectors, sample: KnnSample, reader: TokenReader, settings: KnnSettings
) -> pd.DataFrame:
    """Project the most frequent phonemes of the speaker with the most tokens on two components."""
    speaker = max(sample.coverage.speakers, key=vectors.count_tokens)
    tokens = sample.create_reader(reader)(speaker)
    scores = compute_principal_scores(tokens.x, settings.variance_kept)
    pc1, pc2 = np.pad(scores, ((0, 0), (0, 1))).T[:2]  # pc2 is zero if one component suffices
    phones = np.array(vectors.phonemes)[tokens.y]
    table = pd.DataFrame({"phone": phones, "pc1": pc1, "pc2": pc2, "speaker": speaker})
    return table[np.isin(tokens.y, np.unique(tokens.y)[:EXAMPLE_PHONEME_COUNT])]
