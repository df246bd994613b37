"""Hand-crafted descriptors of motion and appearance in a clip."""
