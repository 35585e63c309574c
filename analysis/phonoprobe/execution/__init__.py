"""Parallel execution and checkpointing. Nothing in this package affects a result."""
