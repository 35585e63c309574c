"""Faster inference-only replacements for layers of torch and transformers."""
