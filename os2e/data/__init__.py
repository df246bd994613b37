"""The dataset: its table, its readers, splits and duplicates."""
