"""Report sections on the papers' claims and on the relation between the two studies."""
