"""Write one set of a profile's result tables from its scores."""

from phonoprobe.pipeline.aggregation import write_result_tables
from phonoprobe.pipeline.configuration import read_configuration
from phonoprobe.pipeline.stage import open_profile, run_stage


def main(profile: str, table_set: str) -> None:
    write_result_tables(table_set, read_configuration(profile), open_profile(profile))


run_stage(main)
