"""The routes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nearflow.client.async_courier import AsyncCourier
from nearflow.client.presence import Presence
from nearflow.http import dashboard, openapi, page, responses
from nearflow.http.events import TIMEOUT_SECONDS, Events
from nearflow.http.monitor import Monitor
from nearflow.http.prometheus import Metrics
from nearflow.http.sampler import Sampler
from nearflow.options import Options
from nearflow.store.connection import Connection

_FRESH = {"cache-control": "no-store"}


class _Here(Presence):
    """The engine is this very process, even before it has announced itself."""

    @property
    def known(self) -> bool:
        return True

    def check(self) -> None:
        pass


class Api:
    def __init__(
        self, connection: Connection, options: Options, monitor: Monitor, *, has_token: bool, takes_events: bool
    ) -> None:
        self._connection = connection
        self._options = options
        self._monitor = monitor
        self._has_token = has_token
        self._takes_events = takes_events
        self._sampler = Sampler(connection, monitor)
        self._metrics = Metrics(monitor, self._sampler)

    def app(self) -> Starlette:
        routes = [
            Route("/events", self._post_events, methods=["POST"]),
            Route("/status", self._get_status),
            Route("/healthz", self._get_health),
            Route("/metrics", self._get_metrics),
            Route("/openapi.json", self._get_openapi),
            Route("/dashboard.json", self._get_figures),
            Route("/", self._get_page),
        ]
        return Starlette(routes=routes, lifespan=self._lifespan, exception_handlers={HTTPException: _as_problem})

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        self.courier = AsyncCourier(self._connection, _Here(self._connection), TIMEOUT_SECONDS)
        self._events = Events(self.courier, lambda: self._sampler.backlog)
        await self._sampler.sample()
        sampling = asyncio.create_task(self._sampler.run())
        try:
            yield
        finally:
            sampling.cancel()
            await self.courier.close()

    async def _post_events(self, request: Request) -> Response:
        began = time.monotonic()
        try:
            if not self._takes_events:
                raise HTTPException(409, "this run reads only its input file; add --follow, or run with no INPUT")
            response = await self._events.post(request)
        except HTTPException as refusal:
            response = await _as_problem(request, refusal)
        self._metrics.statuses[response.status_code] += 1
        self._metrics.durations.observe(time.monotonic() - began)
        return response

    async def _get_status(self, _: Request) -> Response:
        await self._sampler.sample()
        self._require_redis()
        return responses.json(self._sampler.status, headers=_FRESH)

    async def _get_health(self, _: Request) -> Response:
        self._require_redis()
        return responses.json({"status": "ok"}, headers=_FRESH)

    async def _get_metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._metrics), headers=_FRESH | {"content-type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _get_openapi(self, _: Request) -> Response:
        return responses.json(openapi.document(self._options, has_token=self._has_token))

    async def _get_figures(self, _: Request) -> Response:
        figures = dashboard.figures(self._monitor.seen(), self._sampler.status, self._options)
        return responses.json(figures, headers=_FRESH)

    async def _get_page(self, _: Request) -> Response:
        return page.response()

    def _require_redis(self) -> None:
        if self._sampler.status is None:
            raise HTTPException(503, "Redis cannot be reached", {"retry-after": "1"})


async def _as_problem(_: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, HTTPException)
    return responses.problem(refusal.status_code, refusal.detail, refusal.headers)
