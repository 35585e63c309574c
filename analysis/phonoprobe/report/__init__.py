"""The report: Markdown sections and figures generated from result tables."""
