"""JSON answers, and the one form that every error has."""

from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.responses import Response


class Problem(msgspec.Struct):
    """Why a request was refused."""

    error: str


def json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def problem(status: int, error: str, headers: Mapping[str, str] | None = None) -> Response:
    return json(Problem(error), status, headers)
