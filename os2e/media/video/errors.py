"""The error for a clip that cannot be read."""


class UnreadableClipError(ValueError):
    """A clip cannot be decoded. The message is the reason, without the file's name."""
