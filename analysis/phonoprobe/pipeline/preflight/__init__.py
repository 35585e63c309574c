"""Checks and estimates that precede long computations."""
