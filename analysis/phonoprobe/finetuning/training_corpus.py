"""Read a training corpus whose speakers are disjoint from those of the evaluation corpora."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.corpora.reader_registry import read_manifest
from phonoprobe.corpora.recordings import drop_unusable_recordings
from phonoprobe.corpora.sampling import SampleSettings
from phonoprobe.errors import UserError, format_error_list

ALL_SPEAKERS = SampleSettings(
    speakers=None, min_utterances=1, max_utterances=None, balance=None, seed=0
)


def exclude_evaluated_speakers(
    sample: SampleSettings | None, evaluated: Sequence[Manifest]
) -> SampleSettings:
    """Return `sample` with the speaker ids of the `evaluated` corpora added to `leave_out`."""
    sample = sample or ALL_SPEAKERS
    speakers = (corpus.utterances.speaker for corpus in evaluated)
    return sample.model_copy(update={"leave_out": sample.leave_out.union(*speakers)})


def read_training_corpus(
    path: Path,
    drop_limits: DropLimitSettings,
    sample: SampleSettings | None,
    evaluated: Sequence[Manifest],
) -> Manifest:
    """Sample the speakers at `path` whose ids occur in none of the `evaluated` corpora."""
    checksums = pd.concat(corpus.utterances.checksum for corpus in evaluated)
    manifest = read_manifest(path, exclude_evaluated_speakers(sample, evaluated))
    manifest = drop_unusable_recordings(manifest, drop_limits, keep_repeats=True)
    rows = manifest.utterances
    if len(duplicates := rows[rows.checksum.isin(checksums)]):
        raise UserError(
            f"These recordings of {path} are also evaluated, under another speaker id. Remove their"
            f" speakers from one of the corpora:\n{format_error_list(duplicates.audio.tolist())}"
        )
    return manifest
