"""From clips to features: frames, motion, and the paper's bags of visual words."""
