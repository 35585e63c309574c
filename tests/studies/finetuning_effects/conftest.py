"""TODO: module docstring."""

import pytest

from tests.studies.fairness.simulated_study import create_speakers
from tests.studies.finetuning_effects.simulated import simulate, tabulate


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    return simulate(create_speakers(base=16, noise=16), tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="session")
def tables(runs):
    return tabulate(runs)
