"""The web page and the HTTP API. They need the `serve` extra."""

from insearch.server.app import create_app
from insearch.server.listening import serve

__all__ = ["create_app", "serve"]
