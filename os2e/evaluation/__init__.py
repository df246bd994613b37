"""Measure a model on test photos: metrics, the paper's tables, and the report."""
