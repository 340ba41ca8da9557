"""Who may use the server: where it listens, its token, and the checks on each request."""

import ipaddress
import os
import re
import secrets
import socket
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from duomic.errors import DuomicError
from duomic.storage.files import read_text, replacing

DEFAULT_PORT = 8765
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",  # also keeps sound and words off the browser's disk
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    listener: socket.socket
    token: str
    names: tuple[str, ...]  # that the Host header may hold. The first is printed
    tls: ssl.SSLContext | None

    @classmethod
    def open(
        cls,
        listen: str | None,
        *,
        certificate: Path | None = None,
        key: Path | None = None,
        plain_http: bool = False,
        names: tuple[str, ...] = (),
    ) -> "Access":
        """`listen` is HOST:PORT. By default it is loopback, on the default port if that is free."""
        tls = _tls(certificate, key)
        host, port = _address(listen or f"127.0.0.1:{DEFAULT_PORT}")
        family, address = _resolve(host, port)
        ip = ipaddress.ip_address(address[0])
        if not (ip.is_loopback or tls or plain_http):
            raise DuomicError(
                f"on {host}, the token and the rooms' sound would cross the network unencrypted: "
                "give --https-cert and --https-key, or allow it with --plain-http"
            )
        token = _stored_token()
        try:
            listener = socket.create_server(address, family=family)
        except OSError as error:
            if listen:
                cause = os.strerror(error.errno or 0)
                raise DuomicError(f"cannot listen on {listen} ({cause}): choose another --listen") from error
            listener = socket.create_server((host, 0))
        own = socket.gethostname()
        known = ("localhost",) if ip.is_loopback else (own, own + ".local", "localhost")
        names += known if ip.is_unspecified else (host, *known)
        return cls(listener, token, tuple(name.lower() for name in names), tls)

    @property
    def url(self) -> str:
        host = f"[{self.names[0]}]" if ":" in self.names[0] else self.names[0]
        return (
            f"{'https' if self.tls else 'http'}://{host}:{self.listener.getsockname()[1]}/?token={self.token}"
        )

    @web.middleware
    async def guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """The token is never a cookie, which a browser would also send to this host's other ports."""
        if not self._knows(request):
            raise web.HTTPForbidden(text="This server does not answer to that name: add it with --name.")
        origin = request.headers.get("Origin")
        if origin is not None and origin.partition("://")[2].lower() != request.host.lower():
            raise web.HTTPForbidden(text="Another site may not use this server.")
        given = request.query.get("token", "").encode(errors="replace")
        if not request.path.startswith("/static/") and not secrets.compare_digest(given, self.token.encode()):
            raise web.HTTPUnauthorized(text="Open the whole address that duomic printed, with its token.")
        return await handler(request)

    def _knows(self, request: web.Request) -> bool:
        """DNS rebinding needs a name, so the address that the request arrived at is safe."""
        try:
            host = (request.url.host or "").lower()
        except ValueError:
            return False
        return host in (*self.names, (request.get_extra_info("sockname") or [None])[0])


def _address(listen: str) -> tuple[str, int]:
    host, _, port = listen.strip().rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise DuomicError(f"--listen takes HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}, not {listen!r}")
    return host.strip("[]"), int(port)


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple]:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise DuomicError(f"cannot find {host!r}: give --listen an address of this computer") from error
    return family, address


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not certificate:
        if key:
            raise DuomicError("--https-key needs its certificate: add --https-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise DuomicError(
            f"cannot load --https-cert and --https-key ({error.strerror}): name unencrypted PEM files"
        ) from error
    return context


def _stored_token() -> str:
    """It outlasts the server, so that open pages and bookmarks work after a restart."""
    path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "duomic", "web.token")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.chmod(0o600)
            scratch.write_text(secrets.token_urlsafe(24))
    if not re.fullmatch(r"[\w-]{22,}", token := read_text(path).strip(), re.ASCII):
        raise DuomicError(f"{path} holds no good token: delete it, and a new one is made")
    return token
