"""What every request passes first: who may ask, from where, and how much they may send."""

import asyncio
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from insearch.errors import InputError
from insearch.server import limits
from insearch.server.replies import refusal

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The IP address that `host` spells, or None for a name or the path of a Unix socket."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def host_name(given: str) -> str:
    """A host without its port, in lower case. A request may name any port, since a proxy has its own."""
    if name := _name_in(given.lower()) or _name_in(f"[{given.lower()}]"):
        return name
    raise InputError(f"a host must be a name or an address, such as example.org, not {given!r:.80}")


def _name_in(host: str) -> str:
    return (parts[1] or parts[2]) if (parts := _HOST.fullmatch(host)) else ""


class Token:
    """A secret that comes as a bearer token or, since pictures and video can't carry one, as a cookie made from it."""

    def __init__(self, secret: str) -> None:
        if not isinstance(secret, str) or not re.fullmatch(r"[!-~]+", secret):
            raise InputError("the token must be ASCII letters, digits and signs, without spaces, and not empty")
        self._secret = secret.encode()
        self.cookie = hmac.new(self._secret, b"insearch session", hashlib.sha256).hexdigest()

    @staticmethod
    def cookie_name(request: HTTPConnection) -> str:
        """The name holds the port, since a browser shares a host's cookies among all its ports."""
        return "insearch" + "".join(f"-{port}" for port in re.findall(r":(\d+)$", request.headers["host"]))

    def admits(self, request: HTTPConnection) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return hmac.compare_digest(given.encode(), self._secret)
        return hmac.compare_digest(request.cookies.get(self.cookie_name(request), "").encode(), self.cookie.encode())


class Guard:
    """ASGI middleware. The page's own files hold no data, so they need no token."""

    def __init__(self, app: ASGIApp, token: Token | None, hosts: Collection[str], protected: bool) -> None:
        self._app, self._token, self._protected = app, token, protected
        self._hosts = {"localhost", "127.0.0.1", "::1", *hosts}
        self._quota = limits.Quota(limits.MOST_REQUESTS, "requests")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request, path = HTTPConnection(scope), scope["path"].removeprefix(scope.get("root_path", ""))
        most = limits.body_bytes(path)
        try:
            self._check_site(request)
            if path != "/" and not path.startswith("/page/"):
                self._check_caller(request)
            length = request.headers.get("content-length", "")
            _check_size(float(length) if length.isdecimal() else 0, most)
            with self._quota.one():
                return await self._app(scope, _limited(receive, most), send_with_headers)
        except HTTPException as error:
            return await refusal(error.status_code, error.detail, error.headers)(scope, receive, send_with_headers)

    def _check_site(self, request: HTTPConnection) -> None:
        """Another site's page can make a browser call us, directly or under a name of its own that leads here."""
        host = request.headers.get("host", "").lower()
        name = _name_in(host)
        if name not in self._hosts and (address_of(name) is None or address_of(name) != _local_address(request)):
            raise HTTPException(
                403, f"the host {host!r:.80} isn't this server's; name it with --allow-host or in hosts="
            )
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, f"the origin {origin!r:.80} isn't this server's page")

    def _check_caller(self, request: HTTPConnection) -> None:
        if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            raise HTTPException(403, "the request comes from another site's page")
        if self._token is not None:
            if not self._token.admits(request):
                message = "the token is missing or wrong; send it as 'Authorization: Bearer TOKEN'"
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        elif not self._protected and (address := _local_address(request)) and not address.is_loopback:
            raise HTTPException(403, f"answering on {address} needs a token; give the app one, or listen on loopback")


def _local_address(request: HTTPConnection) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The server's own address at which the connection arrived."""
    return address_of((request.scope.get("server") or ("",))[0])


def _check_size(size: float, most: int) -> None:
    if size > most:
        raise HTTPException(413, f"the request is larger than the {most >> 20} MiB that it may be")


def _limited(receive: Receive, most: int) -> Receive:
    """Wraps `receive` to refuse a body that grows past `most` bytes without having said so, or that stalls."""
    size, whole = 0, False

    async def limited() -> Message:
        nonlocal size, whole
        try:
            async with asyncio.timeout(None if whole else limits.BODY_SECONDS):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"the request's body stalled for {limits.BODY_SECONDS} s") from None
        size, whole = size + len(message.get("body", b"")), not message.get("more_body")
        _check_size(size, most)
        return message

    return limited
