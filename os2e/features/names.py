"""The names under which a run refers to its items' features."""

from os2e.backbones.views import View

THUMBNAIL = "preview/thumbnail"
"""A JPEG's bytes, for the report."""
FINGERPRINT = "preview/fingerprint"
"""A tiny copy of a photo, to find duplicates by."""
SHA256 = "preview/sha256"
"""Of a photo's file, to know it again in another run whether it lay on disk or in S3."""
SECONDS = "preview/seconds"
"""A clip's length."""
MOMENTS = "preview/moments"
"""A clip's `Moments`, packed, unless the settings cut every clip evenly."""
FRAMES = "preview/frames"
"""Beside those, a JPEG of each moment for the report, padded with zeros: (moments, bytes)."""

PIXELS = "pixels"
"""The decoded photo, for a stream that crops it afresh: (height, width, 3)."""
EMBEDDING = "embedding"
"""The whole backbone's features of a view: (crops, features)."""
ACTIVATIONS = "activations"
"""The output of the backbone's frozen part on a view, in float16: (crops, ...)."""


def feature_name(stream: str, kind: str, view: View | None = None) -> str:
    """The name of a stream's PIXELS, or of its EMBEDDING or ACTIVATIONS of a view."""
    return f"{stream}/{kind}" + (f"/{view.name}-{view.grid}" if view else "")
