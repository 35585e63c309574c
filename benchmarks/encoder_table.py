"""Run each encoder whose weights are in the hub cache, and write the table in docs/encoders.md.

From the repository's root: `python benchmarks/encoder_table.py`. Nothing is downloaded.
"""

import re
from pathlib import Path

import numpy as np
from huggingface_hub import constants

from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.inference import EncoderRunner
from phonoprobe.encoders.registry import load_encoder
from phonoprobe.errors import UserError
from phonoprobe.pipeline.stage import read_profile

PAGE_PATH = Path("docs/encoders.md")
TABLE_PATTERN = re.compile(r"(?<=<!-- encoder table -->\n).*(?=<!-- end -->)", re.DOTALL)
PAPERS = {"fairness": "Herron", "fingerprint": "Roll"}
HEADER = ["Encoder", "Paper", "Real weights", "Blocks × width", "Stride (ms)", "Parameters (M)"]


def measure_encoder(model: str, revision: str | None) -> list[str]:
    """Run one second of noise through the released weights, and return the table cells."""
    try:
        checkpoint = find_checkpoint(model, revision)
        encoder = load_encoder(checkpoint)
    except UserError as error:
        print(error)
        return ["not run", "", "", ""]
    # The runner replaces most parameters with packed buffers.
    parameter_count = sum(weights.numel() for weights in encoder.model.parameters())
    states = EncoderRunner(encoder, "float32")(
        np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE).astype("f")
    )
    is_valid = np.isfinite(states).all() and len(states[0]) == encoder.count_frames(SAMPLE_RATE)
    return [
        f"{'ran' if is_valid else 'failed'} at `{checkpoint.revision[:7]}`",
        f"{len(states) - 1} × {states[0].shape[1]}",
        f"{1000 * encoder.stride / SAMPLE_RATE:g}",
        f"{parameter_count / 1e6:.0f}",
    ]


def main() -> None:
    constants.HF_HUB_OFFLINE = True
    papers = {
        entry.model: ", ".join(PAPERS[study] for study in entry.studies)
        for entry in read_profile("paper").encoders.values()
    }
    # The hub cache cannot resolve a model's default branch if only a pinned commit was downloaded.
    revisions = {entry.model: entry.revision for entry in read_profile("open").encoders.values()}
    papers |= {model: "neither" for model in revisions if model not in papers}
    rows = [
        [f"`{model}`", paper, *measure_encoder(model, revisions.get(model))]
        for model, paper in papers.items()
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in [HEADER, ["---"] * len(HEADER), *rows])
    PAGE_PATH.write_text(TABLE_PATTERN.sub(table, PAGE_PATH.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
