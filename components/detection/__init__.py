"""The stages that only `os2e detect` has. It shares the others with the photo pipeline."""
