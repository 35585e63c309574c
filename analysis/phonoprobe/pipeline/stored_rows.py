"""Which rows, and which other stores, the embedding of one pair writes."""

from typing import Literal

import pandas as pd

from phonoprobe.config.profile import Profile
from phonoprobe.pipeline.paths import ProfilePaths

# `shuffled` is the fingerprint's control with permuted labels, which draws its own rows.
RowReader = Literal["fairness", "fingerprint", "shuffled", "manipulation"]


def list_row_readers(profile: Profile, corpus: str, encoder: str) -> list[RowReader]:
    """List the analyses that read the embeddings of `encoder`, which may be a variant."""
    if encoder in profile.variants:
        return ["fairness", "manipulation"]
    entry = profile.encoders[encoder]
    readers: list[RowReader] = [*entry.studies]
    if "fingerprint" in readers and (entry.weights, entry.tap) == ("trained", "block"):
        readers.append("shuffled")
    return [*readers, "manipulation"] if profile.has_variants(corpus, encoder) else readers


def read_stored_rows(
    profile: Profile, paths: ProfilePaths, corpus: str, encoder: str
) -> pd.DataFrame:
    """Return the `view` and `row` of every vector that the store of a pair must contain."""
    readers = list_row_readers(profile, corpus, encoder)
    names = ["studies", "manipulation"] if "manipulation" in readers else ["studies"]
    rows = pd.concat(pd.read_parquet(paths.rows / corpus / f"{name}.parquet") for name in names)
    return rows.loc[rows.reader.isin(readers), ["view", "row"]].drop_duplicates(ignore_index=True)


def list_later_taps(profile: Profile, corpus: str, encoder: str) -> list[str]:
    """List the encoders after `encoder` in `profile` that its forward passes on `corpus` serve."""
    if encoder not in profile.encoders:
        return []
    entries = list(profile.encoders.items())
    return [
        name
        for name, entry in entries[list(profile.encoders).index(encoder) + 1 :]
        if profile.encoders[encoder].shares_forward_pass(entry)
        and corpus in (entry.corpora or profile.corpora)
    ]
