"""A small corpus and stub checkpoints in a directory outside the repository."""

import pandas as pd
import pytest
import soundfile

from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.speech import synthesize_clip


@pytest.fixture(scope="session")
def group_names():
    """Two labels that are spreadsheet formulas and HTML, Typst and Quarto markup."""
    return ["=1+1 <script>alert(1)</script>", "- #set $x^$ *b* {{< meta title >}} @roll |"]


@pytest.fixture(scope="session")
def user_directory(tmp_path_factory, group_names):
    """Two groups of six speakers, one group of one and one unlabeled speaker; no TextGrids."""
    directory = tmp_path_factory.mktemp("audit") / "my wörk"
    directory.mkdir()
    rows = []
    for speaker, team in enumerate([*group_names * 6, "MARKER-team", ""]):
        for sentence in range(4):
            clip, name = synthesize_clip(speaker, sentence), f"MARKER{speaker}-{sentence}.flac"
            soundfile.write(directory / name, clip.wave, 16_000)
            labels = {"Team": team, "room": "ab"[speaker // 7], "name": f"MARKER{speaker}"}
            labels |= {"email": f"MARKER{speaker}@example.org", "vendor": clip.text[4:]}
            rows.append(
                {"audio": name, "speaker": f"007349182{speaker:03}", "text": clip.text} | labels
            )
    pd.DataFrame(rows).to_csv(directory / "my speech.csv", index=False)
    for family in ("wav2vec2", "xlsr"):
        save_stub_checkpoint(family, directory / family)
    return directory
