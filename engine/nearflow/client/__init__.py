"""Clients of a running engine. Importing them loads neither Numba nor Bytewax."""

from nearflow.client.asynchronous import AsyncClient
from nearflow.client.blocking import Client
from nearflow.client.faults import Deferred, NoEngine, RejectedEvent, Timeout

__all__ = ["AsyncClient", "Client", "Deferred", "NoEngine", "RejectedEvent", "Timeout"]
