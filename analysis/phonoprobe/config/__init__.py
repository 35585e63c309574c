"""Validated settings: `params.yaml` and its profiles."""
