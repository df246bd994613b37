"""Measure detectors: NIST's metrics and files, the paper's tables, and the report."""
