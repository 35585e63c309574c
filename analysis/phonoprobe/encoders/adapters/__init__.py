"""One adapter per encoder family. Each imports its model code only in `load_encoder`."""
