"""The last stage: the workers' findings become outputs, in processing order."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nearflow.answers import Answered, Tally
from nearflow.index.queries import NEVER
from nearflow.options import Options
from nearflow.outputs import STREAMS, Alert, Neighbor, Output, Rejected, Result
from nearflow.stream import ranking, results
from nearflow.stream.batches import Batch, Closing, Nearest, Partial
from nearflow.stream.events import OBSERVE, QUERY, REJECTED, Event
from nearflow.stream.notices import Notices
from nearflow.stream.novelty import Novelty
from nearflow.stream.replies import Replies
from nearflow.stream.route import wanted


class Merge:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._emitted = {kind for kind, stream in STREAMS.items() if stream in options.emit}
        self._alerting = (options.alert_within, options.alert_beyond, options.alert_quantile) != (None, None, None)
        self._outputs: list[Output] = []
        self._rejections: list[Rejected] = []
        self._tally = Tally()
        self._replies = Replies()
        self._restore({})

    def _restore(self, state: Mapping[bytes, bytes]) -> None:
        self._notices, self._novelty = Notices(state), Novelty(self._options.alert_quantile, state)

    def merge(self, batch: Batch, partials: Sequence[Partial]) -> Answered | None:
        """Take each batch in order, with every worker's findings. The last batch of a chunk gives its answer."""
        if batch.state:
            self._restore(batch.state)
        for query, cause in partials[0].faults.items():
            batch.events[batch.asking[query]].reject(cause)
        self._emit(batch, self._joined(batch, partials), self._notices.of(batch, partials))
        return None if batch.closing is None else self._close(batch.closing, partials)

    def _joined(self, batch: Batch, partials: Sequence[Partial]) -> Nearest | None:
        if not batch.asking:
            return None
        most = [batch.events[place].k for place in batch.asking]
        for query, lookup in batch.lookups.items():
            # The same group may come from every worker.
            most[query] = wanted(batch.events[batch.asking[query]]) if lookup.search.group_by is None else NEVER
        return ranking.joined([partial.nearest for partial in partials if partial.nearest], np.array(most))

    def _emit(self, batch: Batch, nearest: Nearest | None, notices: Mapping[int, list[Output]]) -> None:
        outputs, tally, emptied = self._outputs, self._tally, deque(batch.emptied)
        queries = dict(zip(batch.asking, range(len(batch.asking)), strict=True))
        ends = nearest.offsets.tolist() if nearest else []
        found = list(map(Neighbor, nearest.ids.tolist(), nearest.distances.tolist())) if nearest else []
        tally.neighbors += len(found)
        for place, event in enumerate(batch.events):
            if event.op in (OBSERVE, QUERY):
                query = queries.get(place, -1)
                neighbors = found[ends[query] : ends[query + 1]] if query >= 0 else []
                result = Result(event.seq, event.id, neighbors, event.key, event.given_time)
                if event.search is not None and event.search.shapes_result:
                    results.shape(result, event, event.search, nearest if query >= 0 else None, query, self._options)
                    neighbors = result.neighbors
                outputs.append(result)
                tally.results += 1
                if neighbors:
                    tally.nearest.append(neighbors[0].distance)
                    if len(neighbors) == event.k:
                        tally.kth.append(neighbors[-1].distance)
                    if self._alerting and event.op == OBSERVE:
                        while emptied and emptied[0][0] <= batch.start + 2 * place:
                            self._novelty.forget(emptied.popleft()[1])
                        self._judge(event, neighbors)
            elif event.op == REJECTED:
                self._reject(event)
            if place in notices:
                self._notify(notices[place])
        for _, key in emptied:
            self._novelty.forget(key)

    def _reject(self, event: Event) -> None:
        error = f"line {event.line}: {event.error}" if event.line else event.error
        self._rejections.append(Rejected(event.seq, event.id, error, event.text, event.key, event.given_time))
        self._outputs.append(self._rejections[-1])

    def _judge(self, event: Event, neighbors: list[Neighbor]) -> None:
        options, first, last = self._options, neighbors[0], neighbors[-1].distance
        if options.alert_within is not None and first.distance <= options.alert_within:
            self._alert(Alert(event.seq, event.id, "duplicate", first.distance, first.id), event)
        if len(neighbors) == event.k and (
            self._novelty.is_novel(event.key, last)
            if options.alert_quantile is not None
            else options.alert_beyond is not None and last > options.alert_beyond
        ):
            self._alert(Alert(event.seq, event.id, "novel", last), event)

    def _alert(self, alert: Alert, event: Event) -> None:
        alert.key, alert.time = event.key, event.given_time
        self._notify([alert])

    def _notify(self, notices: Sequence[Output]) -> None:
        self._outputs += notices
        for notice in notices:
            self._tally.alerts[notice.rule if isinstance(notice, Alert) else "update"] += 1

    def _close(self, closing: Closing, partials: Sequence[Partial]) -> Answered:
        outputs, rejections, tally = self._outputs, self._rejections, self._tally
        self._outputs, self._rejections, self._tally = [], [], Tally()
        failure, standing = closing.failure, closing.standing
        if self._options.strict and rejections:
            # A vector made from `like` is refused only by the scan. A durable chunk ends there; another has run on.
            failure = failure or f"event {rejections[0].seq}: {rejections[0].error}"
            if closing.changes is None:
                del outputs[outputs.index(rejections[0]) + 1 :]
        if closing.changes is not None:
            closing.changes.state |= self._notices.take_changes() | self._novelty.take_changes()
        if recalls := [partial.recall for partial in partials if partial.recall is not None]:
            standing = replace(standing, recall=float(np.mean(recalls)))
        return Answered(
            outputs if len(self._emitted) == len(STREAMS) else [out for out in outputs if type(out) in self._emitted],
            self._replies.of(closing, outputs),
            closing.changes,
            closing.chunk.cursors,
            standing,
            closing.events,
            len(rejections),
            closing.chunk.began,
            failure,
            closing.cut,
            closing.chunk if self._options.record else None,
            tally,
            any(part.reference for part in closing.chunk.parts),
            closing.unfinished,
        )
