"""`POST /events`: check a request's size and form, pass it to the engine, and answer with its outputs."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Raw
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from nearflow import limits
from nearflow.chunks import Part
from nearflow.client import letters
from nearflow.client.async_courier import AsyncCourier
from nearflow.errors import NearflowError
from nearflow.store.backlog import Backlog

BODY_BYTES = limits.LINE_BYTES
REQUEST_EVENTS = 10_000
TIMEOUT_SECONDS = 30
# Past any of these a request is answered 503. The first two count what all open requests hold.
OPEN_EVENTS = 20_000
OPEN_BYTES = 128 * 2**20
BACKLOG = Backlog(entries=10_000, seconds=TIMEOUT_SECONDS)


class _Named(msgspec.Struct, gc=False):
    op: str


class _Reply(msgspec.Struct, gc=False):
    outputs: Raw
    waiting: int = 0


_decode_ops = msgspec.json.Decoder(_Named | list[_Named]).decode
_decode_events = msgspec.json.Decoder(list[Raw]).decode
_decode_reply = msgspec.json.Decoder(_Reply).decode


@dataclass(slots=True)
class _Load:
    events: int = 0
    size: int = 0


class Events:
    def __init__(self, courier: AsyncCourier, backlog: Callable[[], Backlog | None]) -> None:
        """`backlog` gives None while Redis cannot be reached."""
        self._courier = courier
        self._backlog = backlog
        self._open = _Load()

    async def post(self, request: Request) -> Response:
        self._check_headers(request)
        load = _Load()
        try:
            records, writes = _records(await self._body(request, load))
            self._admit(load, events=len(records))
            return await self._answer(records, writes)
        finally:
            self._open.events -= load.events
            self._open.size -= load.size

    def _check_headers(self, request: Request) -> None:
        # A page of another origin can send this type only with the server's leave, which it never gives.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "the content type must be application/json")
        if int(request.headers.get("content-length", 0)) > BODY_BYTES:
            raise _too_large()
        backlog = self._backlog()
        if backlog is None:
            raise _overloaded("Redis cannot be reached")
        if backlog.entries > BACKLOG.entries or backlog.seconds > BACKLOG.seconds:
            raise _overloaded(f"the engine is {backlog.entries:,} entries and {backlog.seconds:.0f} s behind")

    def _admit(self, load: _Load, *, events: int = 0, size: int = 0) -> None:
        if self._open.events + events > OPEN_EVENTS or self._open.size + size > OPEN_BYTES:
            raise _overloaded(f"open requests hold the most allowed, {OPEN_EVENTS:,} events or {OPEN_BYTES >> 20} MiB")
        for each in (load, self._open):
            each.events += events
            each.size += size

    async def _body(self, request: Request, load: _Load) -> bytes:
        pieces = []
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                async for piece in request.stream():
                    if load.size + len(piece) > BODY_BYTES:
                        raise _too_large()
                    self._admit(load, size=len(piece))
                    pieces.append(piece)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"the body did not arrive within {TIMEOUT_SECONDS} s") from None
        return b"".join(pieces)

    async def _answer(self, records: list[bytes], writes: bool) -> Response:
        try:
            exchange = self._courier.exchange(letters.of_part(Part(records), letters.ENGINES_NAMES, writes=writes))
            replies = [_decode_reply(text) async for text in exchange]
        except NearflowError as fault:
            raise HTTPException(504, str(fault)) from None
        outputs = b",".join(filter(None, (bytes(reply.outputs)[1:-1] for reply in replies)))
        waiting = sum(reply.waiting for reply in replies)
        headers = {"nearflow-waiting": str(waiting)} if waiting else None
        return Response(b"[" + outputs + b"]", headers=headers, media_type="application/json")


def _records(body: bytes) -> tuple[list[bytes], bool]:
    """Each event's text, and whether any of them is more than a lookup."""
    try:
        named = _decode_ops(body)
    except msgspec.ValidationError as fault:
        raise HTTPException(400, f"the body must be an event or an array of events, each with an op: {fault}") from None
    except ValueError as fault:
        raise HTTPException(400, f"the body is not JSON: {fault}") from None
    except RecursionError:
        raise HTTPException(400, f"the body is nested deeper than the limit of {limits.DEPTH}") from None
    if isinstance(named, _Named):
        return [body.strip()], named.op != "query"
    if len(named) > REQUEST_EVENTS:
        raise HTTPException(413, f"a request holds at most {REQUEST_EVENTS:,} events, not {len(named):,}")
    return list(map(bytes, _decode_events(body))), any(each.op != "query" for each in named)


def _too_large() -> HTTPException:
    return HTTPException(413, f"the body is over the limit of {BODY_BYTES >> 20} MiB")


def _overloaded(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause}; nothing was enqueued", {"retry-after": "1"})
