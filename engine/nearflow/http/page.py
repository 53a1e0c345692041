"""The dashboard's page: one document, which loads nothing from anywhere and runs only its own script."""

import base64
import functools
import hashlib
from collections.abc import Mapping
from importlib.resources import files

from starlette.responses import Response


def response(status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    document, policy = _assembled()
    return Response(document, status, {"content-security-policy": policy, **(headers or {})}, "text/html")


@functools.cache
def _assembled() -> tuple[str, str]:
    style, script = _read("dashboard.css"), _read("charts.js") + _read("dashboard.js")
    document = _read("dashboard.html").replace("/* style */", style).replace("/* script */", script)
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    return document, policy


def _read(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
