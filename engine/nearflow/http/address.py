"""Where the server listens, and whether that is safe."""

import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field

from nearflow.errors import NearflowError, UsageError

TOKEN_VARIABLE = "NEARFLOW_TOKEN"
_FORM = re.compile(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})")


@dataclass(frozen=True)
class Address:
    host: str  # As given.
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int
    token: str | None = field(repr=False)

    def listen(self) -> socket.socket:
        family = socket.AF_INET if self.ip.version == 4 else socket.AF_INET6
        try:
            return socket.create_server((str(self.ip), self.port), family=family, backlog=2048)
        except OSError as fault:
            raise NearflowError(f"cannot listen on {self.host}:{self.port}: {os.strerror(fault.errno or 0)}") from None

    def url(self, port: int) -> str:
        return f"http://[{self.host}]:{port}" if ":" in self.host else f"http://{self.host}:{port}"


def checked(text: str | None) -> Address:
    """Read `--http`. With no host, it is loopback."""
    match = _FORM.fullmatch(text or "")
    if not match or int(match[3]) > 65535:
        raise UsageError(f"--http must be HOST:PORT, such as 127.0.0.1:8080, not {text!r}")
    host = match[1] or match[2] or "127.0.0.1"
    try:
        found = {ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    except (OSError, ValueError):
        raise UsageError(f"--http names the host {host!r}, which is not known") from None
    ip = min(found, key=lambda each: (each.version, int(each)))
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not ip.is_loopback and not token:
        raise UsageError(f"--http {text} is open to other machines, so it needs a token; set {TOKEN_VARIABLE}")
    return Address(host, ip, int(match[3]), token)
