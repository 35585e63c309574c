"""File formats, output directories and Git access."""
