"""Phone-level alignment of recordings with their transcripts."""
