"""Runs the app under uvicorn."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Collection, Sequence
from urllib.parse import quote

import uvicorn

from insearch.common.arguments import checked_strings
from insearch.errors import InputError
from insearch.index import Index
from insearch.media.picture import FilePath
from insearch.server.app import create_app
from insearch.server.guard import address_of

log = logging.getLogger(__name__)

SHORT_TOKEN = 16
"""A token of fewer characters gets a warning."""


def serve(
    index: Index,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    add_from: Sequence[FilePath] = (),
    token: str | None = None,
    hosts: Collection[str] = (),
    ready: Callable[[str], None] = lambda address: None,
) -> None:
    """Serve until interrupted. `ready` is given the page's address once it can be opened. Port 0 takes a free one."""
    address = address_of(host)
    is_local = address.is_loopback if address else host == "localhost"
    if not is_local and token is None:
        raise InputError(f"listening on {host!r} opens the index to other machines, so it needs --token")
    if token and len(token) < SHORT_TOKEN:
        log.warning("a token of fewer than %d characters is easy to guess", SHORT_TOKEN)
    name = socket.gethostname() if address and address.is_unspecified else host
    app = create_app(
        index, add_from=add_from, token=token, hosts=[*checked_strings("hosts", hosts), name.partition("%")[0]]
    )
    # Uvicorn doesn't act on Ctrl-C while an app's lifespan ends, so the wait for a running job comes after it instead.
    with contextlib.closing(app.state.service), _listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        page = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}/"
        config = uvicorn.Config(
            app,
            log_level="warning",
            ws="none",
            lifespan="off",
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=3,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
        ready(page if token is None else f"{page}#token={quote(token, safe='')}")
        uvicorn.Server(config).run([listener])


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A browser holds a video's request open, so stopping cancels it. That is no fault, and needs no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _listen(host: str, port: int) -> socket.socket:
    """The socket names TCP as its protocol: asyncio turns off Nagle's 40 ms wait only on those that do."""
    try:
        family, *_, where = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        bound = socket.create_server(where, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0].lower()
        raise InputError(f"can't listen on {host}, port {port}: {cause}; choose another --host or --port") from error
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())
