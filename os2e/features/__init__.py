"""The feature store, and what fills it: backbones and the video descriptors."""
