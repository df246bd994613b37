"""Refuse a port before a server spends seconds starting on it."""

import socket

from os2e.errors import UserError


def check_free(host: str, port: int) -> None:
    """Raise UserError if a server could not listen on this host and port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port} ({error.strerror}); try --port") from error
