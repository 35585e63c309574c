"""Readers for corpus layouts, and the validated manifest that they all produce."""
