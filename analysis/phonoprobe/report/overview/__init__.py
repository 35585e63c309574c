"""Report sections that span the studies: findings, inputs, limitations and provenance."""
