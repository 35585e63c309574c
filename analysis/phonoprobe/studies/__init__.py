"""The studies, which turn embeddings into result tables."""
