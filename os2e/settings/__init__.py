"""A run's settings: their schema, and how presets, files and assignments combine."""
