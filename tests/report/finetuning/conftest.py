import pytest

from tests.studies.finetuning_effects.simulated_runs import build_tables, simulate_runs


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    return simulate_runs(tmp_path_factory.getbasetemp() / "simulated-runs")


@pytest.fixture(scope="session")
def tables(runs):
    return build_tables(runs)
