"""From bytes to pixels: photos, and the frames of clips."""
