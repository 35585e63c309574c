"""One reader per corpus layout. `corpora.reader_registry` lists them."""
