"""The report's sections and figures on recognition errors."""
