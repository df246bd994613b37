"""From the user's files to packs of decoded, labelled photos."""
