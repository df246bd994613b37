"""From stages to jobs: their keys, their reuse, and their execution."""
