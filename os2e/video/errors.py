"""How reading a clip fails."""


class UnreadableClipError(ValueError):
    """The message is the reason, without the file's name."""
