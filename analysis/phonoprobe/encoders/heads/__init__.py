"""Recognition heads, which decode the output of the embedding pass to text."""
