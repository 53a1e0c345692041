"""Who may use the server: the bearer of the token or, with none set, only this machine's own programs."""

import hmac
import ipaddress
import os
import re

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from nearflow.http import page
from nearflow.http.address import TOKEN_VARIABLE, Address
from nearflow.http.responses import problem

_HOST = re.compile(rb"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]*)?")
_CHALLENGE = {"www-authenticate": "Bearer"}


class Guard:
    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app = app
        self._token = os.fsencode(address.token) if address.token else None
        self._names = {"localhost", "127.0.0.1", address.host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        if self._token is None:
            return self._foreign(headers)
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scope["path"] == "/healthz" or (scheme.lower() == b"bearer" and hmac.compare_digest(token, self._token)):
            return None
        if scope["path"] == "/" and b"text/html" in headers.get(b"accept", b""):
            # A browser cannot add the header by itself. The page holds no data, and asks for the token.
            return page.response(401, _CHALLENGE)
        return problem(401, f"send the header `Authorization: Bearer TOKEN`, with {TOKEN_VARIABLE}'s value", _CHALLENGE)

    def _foreign(self, headers: dict[bytes, bytes]) -> Response | None:
        """A web page can reach loopback through its visitor's browser, even under a name of its own that it rebinds."""
        host = headers.get(b"host", b"").lower()
        if not self._is_local(host):
            return problem(403, f"the Host header must name this machine; to use another name, set {TOKEN_VARIABLE}")
        if headers.get(b"origin", b"http://" + host).lower() != b"http://" + host:
            return problem(403, "a page of another origin cannot use this server")
        return None

    def _is_local(self, host: bytes) -> bool:
        if not (match := _HOST.fullmatch(host)):
            return False
        name = (match[1] or match[2]).decode()
        try:
            return name in self._names or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False
