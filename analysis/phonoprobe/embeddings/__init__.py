"""Extraction and storage of per-layer vectors for phones, utterances and frames."""
