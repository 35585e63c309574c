"""Settings of the outlier filter, the phoneme probes and the KNN distances.

They are separate from the computations so that validating params.yaml imports no solver.
"""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from phonoprobe.config.params import Settings


class OutlierSettings(Settings):
    """The `outliers` section of params.yaml."""

    z: float = Field(gt=0)

    def count_max_outliers(self, token_counts: NDArray[np.integer]) -> NDArray[np.integer]:
        """Return Cantelli's bound on the number of outliers among each of `token_counts`."""
        return np.maximum(np.ceil(token_counts / (1 + self.z**2)).astype(int) - 1, 0)


class KnnSettings(Settings):
    """The `knn` section of params.yaml."""

    k: int = Field(gt=0)
    variance_kept: float = Field(gt=0, lt=1)
    max_tokens: int = Field(gt=1)
    coverage: float = Field(gt=0, le=1)
    min_phonemes: int = Field(ge=2)


class FairnessProbeSettings(Settings):
    """The `fairness` section of params.yaml."""

    tokens: int = Field(gt=0)
    strengths: list[PositiveFloat] = Field(min_length=1)
