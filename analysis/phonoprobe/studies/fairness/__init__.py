"""The fairness study of Herron et al.: bias (shifted means) and variance (larger spread)."""
