"""speechocean762: Kaldi data directories of English read by Mandarin speakers."""

from pathlib import Path

import pandas as pd

from phonoprobe.corpora.readers import kaldi


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains Kaldi data directories and `WAVE/SPEAKER<number>`."""
    return any(directory.glob("WAVE/SPEAKER[0-9]*")) and kaldi.matches_layout(directory)


def read_utterances(root: Path) -> pd.DataFrame:
    """Read the train and test splits as one corpus."""
    return kaldi.read_utterances(root).assign(first_language="mandarin")
