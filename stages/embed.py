"""Embed one corpus with one encoder or fine-tuned variant."""

import shutil
from pathlib import Path

import pandas as pd
from filelock import FileLock

from phonoprobe.config.params import read_params
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.embeddings.extraction import StoreRequest, embed_corpus
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.embeddings.store import HYPOTHESES_FILE_NAME, METADATA_FILE_NAME
from phonoprobe.pipeline.stage import open_profile, read_profile, replace_pair_output, run_stage
from phonoprobe.pipeline.stored_rows import list_later_taps, read_stored_rows


def main(profile: str, corpus: str, encoder: str) -> None:
    selected, paths = read_profile(profile), open_profile(profile)
    if variant := selected.variants.get(encoder):
        precision = selected.encoders[variant.encoder].precision
        entry = EncoderEntry(
            model=str(paths.checkpoints / encoder), precision=precision, title=encoder
        )
    else:
        entry = selected.encoders[encoder]
    other_taps = [
        StoreRequest(selected.encoders[name], paths.embeddings / corpus / name, rows)
        for name in list_later_taps(selected, corpus, encoder)
        if len(rows := read_stored_rows(selected, paths, corpus, name))
    ]
    output_directory = paths.embeddings / corpus / encoder
    # A stage also writes the checkpoints of later taps, which DVC's own locks do not cover.
    with FileLock(output_directory.with_name(f".{Path(entry.model).name}.lock")):
        embed_corpus(
            pd.read_parquet(paths.manifests / corpus / "utterances.parquet"),
            pd.read_parquet(paths.alignments / corpus / "phones.parquet"),
            entry,
            read_params("embedding", EmbeddingSettings),
            output_directory,
            rows=read_stored_rows(selected, paths, corpus, encoder),
            other_taps=other_taps,
        )
    with replace_pair_output(paths.metadata / corpus / encoder) as directory:
        for name in (METADATA_FILE_NAME, HYPOTHESES_FILE_NAME):
            if (output_directory / name).exists():
                shutil.copyfile(output_directory / name, directory / name)


run_stage(main)
