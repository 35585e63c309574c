"""Verdicts on the claims of the two papers, computed from the result tables."""
