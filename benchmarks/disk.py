"""The disk space of a profile's embeddings, computed from its row tables without embedding.

Usage: python benchmarks/disk.py [PROFILE] [--root PROJECT_DIRECTORY]

The profile's stages up to `select_rows` must have run. Only the encoders' configurations are
downloaded. A store that exists is compared with its computed size.
"""

import argparse
from pathlib import Path

import pandas as pd

from phonoprobe.config.params import PROJECT_DIRECTORY, read_default_params
from phonoprobe.config.profile import Profile, Study
from phonoprobe.embeddings.embedder import get_storage_dtype
from phonoprobe.embeddings.selection import EmbeddingSettings, select_rows
from phonoprobe.embeddings.writer import compute_compact_size
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.registry import get_encoder_shape
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.pipeline.stored_rows import read_stored_rows

RELEASE_FRAME_COUNT = 6000  # `embedding.frames` in the first release


def compute_disk_usage(root: Path = PROJECT_DIRECTORY, name: str = "open") -> pd.DataFrame:
    """Return the bytes of each pair of the profile `name`, whose outputs are in `root`/data.

    Columns: `release`, the arrays of the first release, which stored all four views of every
    row; `whole`, that layout with the current `embedding.frames`; `compact`, the current arrays;
    and `written`, all files of the store if it exists.
    """
    profile, paths = read_default_params(f"profiles.{name}", Profile), ProfilePaths(root, name)
    settings = read_default_params("embedding", EmbeddingSettings)
    studies = {c: read_default_params(f"corpora.{c}.studies", list[Study]) for c in profile.corpora}
    indices = {
        corpus: select_rows(
            pd.read_parquet(paths.manifests / corpus / "utterances.parquet"),
            pd.read_parquet(paths.alignments / corpus / "phones.parquet"),
            settings,
        )
        for corpus in profile.corpora
    }
    shapes = {
        key: get_encoder_shape(find_checkpoint(entry.model, entry.revision))
        for key, entry in profile.encoders.items()
    }
    records = {}
    for pair in profile.list_pairs(studies):
        variant, index = profile.variants.get(pair.encoder), indices[pair.corpus]
        base = variant.encoder if variant else pair.encoder
        if (shape := shapes[base]) is None:
            raise ValueError(f"the shape of {base} is unknown without its weights")
        dtype = get_storage_dtype(profile.encoders[base])
        phone_count = (
            len(index.phones) if "fairness" in pair.studies else index.phones.sampled.sum()
        )
        row_count = 2 * phone_count + len(index.utterances)
        row_size = shape.layer_count * shape.width * (4 if dtype == "float32" else 2)
        row_counts = dict(read_stored_rows(profile, paths, *pair[:2])["view"].value_counts())
        files = (paths.embeddings / pair.corpus / pair.encoder).glob("*")
        records[pair.name] = {
            "release": (row_count + min(len(index.frames), RELEASE_FRAME_COUNT)) * row_size,
            "whole": (row_count + len(index.frames)) * row_size,
            "compact": compute_compact_size(row_counts, shape.layer_count, shape.width, dtype),
            "written": sum(file.stat().st_size for file in files) or float("nan"),
        }
    return pd.DataFrame.from_dict(records, orient="index")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", nargs="?", default="open")
    parser.add_argument("--root", type=Path, default=PROJECT_DIRECTORY)
    arguments = parser.parse_args()
    gigabytes = compute_disk_usage(arguments.root, arguments.profile) / 1e9
    gigabytes.loc["total (GB)"] = gigabytes.sum(skipna=False)
    print(gigabytes.to_string(float_format="%.4f", na_rep=""))
