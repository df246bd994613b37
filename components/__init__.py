"""The stages, one to a file. `os2e.planning.stage` says how one is declared."""
