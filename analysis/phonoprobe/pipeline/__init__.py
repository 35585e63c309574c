"""Everything that depends on DVC or on the layout of `data/`."""
