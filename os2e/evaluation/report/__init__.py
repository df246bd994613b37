"""One self-contained HTML page a run. Charts are inline SVG, so that any script renders."""
