"""The training, validation and test speakers of each probe."""

import itertools
import math
import zlib
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from phonoprobe.config.params import Settings
from phonoprobe.probes.speaker_folds import interleave_strata, split_stratified_folds

SPLIT_COLUMNS = ["variable", "replication", "role", "group", "speaker"]


class GroupSettings(Settings):
    """The `groups` section of params.yaml."""

    phonemes: int = Field(ge=2)
    min_speakers: int
    max_training_speakers: int = Field(ge=2)
    replications: int = Field(ge=2)
    validation_share: float = Field(gt=0, le=0.3)
    seed: int = Field(ge=0)

    @model_validator(mode="after")
    def _validate_min_speakers(self) -> Self:
        validation_count = self.count_validation_speakers(self.min_speakers)
        if self.min_speakers < validation_count + self.replications:
            raise ValueError(
                f"min_speakers ({self.min_speakers}) must cover validation and a test speaker for"
                f" each of the {self.replications} replications"
            )
        return self

    def count_validation_speakers(self, min_group_size: int) -> int:
        """Return the number of validation speakers per group."""
        return max(1, round(self.validation_share * min_group_size))

    def count_training_speakers(self, min_group_size: int, group_count: int) -> int:
        """Return the number of training speakers per probe, a multiple of `group_count`."""
        test_count = min_group_size - self.count_validation_speakers(min_group_size)
        pool_size = test_count - math.ceil(test_count / self.replications)
        return min(pool_size, self.max_training_speakers) // group_count * group_count

    def get_min_size(self, group_count: int) -> int:
        """Return the smallest group size that gives each of `group_count` a training speaker."""
        sizes = itertools.count(self.min_speakers)
        group_count = min(group_count, self.max_training_speakers)
        return next(size for size in sizes if self.count_training_speakers(size, group_count))


def draw_splits(members: pd.DataFrame, settings: GroupSettings) -> pd.DataFrame:
    """Assign each variable's speakers their roles in every replication.

    - `validation`: the same speakers in every replication; they have no other role.
    - `test`: every other speaker, in exactly one replication.
    - `pool`: the training candidates. Every prefix is as balanced in gender as the group allows.
    - `single` and `balanced`: prefixes of `pool` that train the group's own probe and the probe
      of all groups. Both probes have the same number of training speakers.
    """
    rows = []
    for variable, speakers in members.groupby("variable", sort=False):
        rng = np.random.default_rng([settings.seed, zlib.crc32(variable.encode())])
        sizes = speakers.group.value_counts()
        validation_count = settings.count_validation_speakers(sizes.min())
        training_count = settings.count_training_speakers(sizes.min(), len(sizes))
        for group, table in speakers.groupby("group"):
            genders = dict(zip(table.speaker, table.gender, strict=True))
            validation = interleave_strata(genders, rng)[:validation_count]
            genders = {s: genders[s] for s in genders if s not in validation}
            folds = split_stratified_folds(genders, settings.replications, rng)
            for replication, test in enumerate(folds):
                pool = interleave_strata({s: genders[s] for s in genders if s not in test}, rng)
                roles = {
                    "validation": validation,
                    "test": test,
                    "pool": pool[: settings.max_training_speakers],
                    "single": pool[:training_count],
                    "balanced": pool[: training_count // len(sizes)],
                }
                rows += [(variable, replication, r, group, s) for r in roles for s in roles[r]]
    return pd.DataFrame(rows, columns=SPLIT_COLUMNS).astype("str").astype({"replication": "int64"})


def select_speakers_by_role(splits: pd.DataFrame, role: str, group: str | None = None) -> list[str]:
    """Return the speakers with `role` in one replication's `splits`, optionally of one `group`."""
    rows = zip(*(splits[name].tolist() for name in ("role", "group", "speaker")), strict=True)
    return [speaker for r, g, speaker in rows if r == role and group in (None, g)]
