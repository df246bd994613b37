"""How objects and scenes relate to events, and which of them tell events apart."""

from os2e.concepts.selection import select_concepts

__all__ = ["select_concepts"]
