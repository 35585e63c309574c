"""The control corpus: synthetic speech with known group differences."""
