"""What a client's calls raise."""

from nearflow.errors import BadEvent, NearflowError
from nearflow.outputs import Rejected


class RejectedEvent(BadEvent):
    """The engine refused one or more events. The others of the same call took effect."""

    def __init__(self, rejections: list[Rejected]) -> None:
        super().__init__(rejections)
        self.rejections = rejections

    def __str__(self) -> str:
        first, *others = self.rejections
        named = "" if first.id.startswith("#") else f"{first.id}: "
        return named + first.error + (f" (and {len(others):,} more rejected)" if others else "")


class NoEngine(NearflowError):
    """No engine is running on the collection."""


class Timeout(NearflowError, TimeoutError):
    """No reply came in time. What was sent may still take effect."""


class Deferred(NearflowError):
    """Under `--max-delay`, the event is stored but waits for the watermark. Its result goes to the results stream."""
