"""Recognition errors by group: their rates, their sources, and changes between systems."""
