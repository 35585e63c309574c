"""The `phonoprobe` command line: argument parsing and printing."""
