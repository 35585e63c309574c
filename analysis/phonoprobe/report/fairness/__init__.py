"""Report sections and figures of the fairness study."""
