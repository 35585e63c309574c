"""Linear and MLP probes, and speaker-disjoint splits."""
