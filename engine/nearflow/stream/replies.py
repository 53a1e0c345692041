"""Collect the outputs that each request's sender waits for."""

from bisect import bisect_right
from collections.abc import Sequence

from nearflow import limits
from nearflow.chunks import Request
from nearflow.outputs import Output, Rejected, Reply, Result, Update
from nearflow.stream.batches import Closing


def _neighbors(outputs: Sequence[Output]) -> int:
    return sum(len(output.neighbors) for output in outputs if isinstance(output, Result | Update))


class Replies:
    def __init__(self) -> None:
        self._outputs: dict[int, list[Output] | None] = {}  # By a request's first seq. None once they are too many.

    def of(self, closing: Closing, outputs: Sequence[Output]) -> list[tuple[Request, Reply]]:
        """The replies that go with a chunk: none while its events run on into the next."""
        requests = closing.requests
        starts = [seqs.start for _, seqs, _ in requests]
        own: list[list[Output]] = [[] for _ in requests]
        for output in outputs if requests else ():
            number = bisect_right(starts, output.seq) - 1
            if output.seq in requests[number][1]:
                own[number].append(output)
        for start, more in zip(starts, own, strict=True):
            if (kept := self._outputs.get(start, [])) is not None:
                self._outputs[start] = kept + more if _neighbors(kept + more) <= limits.REPLY_NEIGHBORS else None
        if closing.unfinished and closing.failure is None:
            return []
        collected, self._outputs = self._outputs, {}
        return [
            (request, Reply([_too_large(seqs.start)] if kept is None else kept, seqs.start, waiting))
            for request, seqs, waiting in requests
            for kept in [collected[seqs.start]]
        ]


def _too_large(seq: int) -> Rejected:
    error = (
        f"the events were processed, but their outputs hold more than a reply's limit of {limits.REPLY_NEIGHBORS:,} "
        "neighbours; send fewer at a time"
    )
    return Rejected(seq, f"#{seq}", error, "")
