"""Report sections and figures of the fingerprint study."""
