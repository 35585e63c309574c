"""Write the code hash of every stage script."""

from phonoprobe.pipeline.matrices import write_code_hashes
from phonoprobe.pipeline.stage import run_stage


def main() -> None:
    write_code_hashes()


run_stage(main)
