"""The KFP pipeline, its presets, and running it."""
