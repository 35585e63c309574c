"""Write the report's text, tables and figures. Quarto runs this before it renders."""

from phonoprobe.pipeline.matrices import get_active_profile_name
from phonoprobe.pipeline.paths import RESULTS_DIRECTORY
from phonoprobe.pipeline.stage import run_stage
from phonoprobe.report.build import write_sections
from phonoprobe.report.quarto import GENERATED_DIRECTORY


def main() -> None:
    write_sections(RESULTS_DIRECTORY / get_active_profile_name(), GENERATED_DIRECTORY)


run_stage(main)
