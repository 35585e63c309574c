"""Report everything that the profile lacks, and estimate its cost."""

from phonoprobe.errors import UserError
from phonoprobe.pipeline.configuration import read_configuration
from phonoprobe.pipeline.matrices import (
    STALE_MATRICES_MESSAGE,
    get_active_profile_name,
    write_matrices,
)
from phonoprobe.pipeline.preflight.cost import estimate_pair_costs, format_total_cost
from phonoprobe.pipeline.preflight.readiness import inspect_profile
from phonoprobe.pipeline.stage import open_profile, read_profile, run_stage


def main(profile: str) -> None:
    if write_matrices(read_profile(get_active_profile_name())):
        raise UserError(STALE_MATRICES_MESSAGE)
    configuration, paths = read_configuration(profile), open_profile(profile)
    preflight = inspect_profile(configuration, paths)
    preflight.raise_if_errors()
    pairs = [
        p for p in configuration.pairs if not (paths.embeddings / p.corpus / p.encoder).exists()
    ]
    if costs := estimate_pair_costs(configuration, preflight, paths, pairs):
        print(format_total_cost(costs))
    paths.checked.write_text("Other stages depend on this file, so that the check runs first.\n")


run_stage(main)
