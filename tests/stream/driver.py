"""Drive the core by plain calls, keeping what it changes in dicts as Redis would."""

import json

from nearflow.chunks import Chunk, Part, Snapshot
from nearflow.options import Options
from nearflow.prepared import with_metric
from nearflow.stream.core import Core


def records(events):
    return [each if isinstance(each, bytes) else json.dumps(each).encode() for each in events]


class Driver:
    def __init__(self, workers=2, **options):
        self.options = with_metric(Options.of(**options))
        self.core = Core(self.options, workers)
        self.items, self.state, self.last = {}, {}, None

    def commit(self, chunk):
        self.last = answered = self.core.process(chunk)
        for stored, edits in [(self.state, answered.changes.state)] + [
            (self.items, edits) for edits in answered.changes.items.values()
        ]:
            for field, value in edits.items():
                stored.pop(field, None) if value is None else stored.update({field: value})
        return list(answered.outputs)

    def chunk(self, chunk):
        outputs = self.commit(chunk)
        while self.last.unfinished and not self.last.failure:
            outputs += self.commit(Chunk(release=chunk.releases))
        return outputs

    def send(self, *events, **part):
        return self.chunk(Chunk([Part(records(events), **part)]))

    def end(self):
        return self.chunk(Chunk(end=True))

    def snapshots(self, rng=None):
        items = list(self.items.items())
        if rng:
            rng.shuffle(items)
        pieces = [Snapshot(items=dict(items[start : start + 17])) for start in range(0, len(items), 17)]
        return [Snapshot(state=dict(self.state)), *pieces]

    def restart(self, workers=1, rng=None):
        self.core = Core(self.options, workers)
        for snapshot in self.snapshots(rng):
            assert self.core.process(Chunk(snapshot=snapshot)) is None


def ids(output):
    return [neighbor.id for neighbor in output.neighbors]
