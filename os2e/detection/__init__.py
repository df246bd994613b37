"""Detectors of events in clips or photos: their features on disk, the bundle, and prediction."""
