"""The stages joined by plain calls, with no Bytewax: what simulations and property tests drive."""

from nearflow.answers import Answered
from nearflow.chunks import Chunk
from nearflow.options import Options
from nearflow.stream.decode import Decoder
from nearflow.stream.merge import Merge
from nearflow.stream.route import Router
from nearflow.stream.sequencer import Sequencer
from nearflow.stream.worker import Worker


class Core:
    """`options.metric` must be a `Metric`."""

    def __init__(self, options: Options, workers: int = 1, durable: bool = True) -> None:
        self._decoder, self._sequencer = Decoder(options), Sequencer(options, durable)
        self._router, self._merge = Router(options, workers, at_once=True), Merge(options)
        self._workers = [Worker(options, number) for number in range(workers)]

    def process(self, chunk: Chunk) -> Answered | None:
        """None for a snapshot, and for every chunk after a failure."""
        batches = self._sequencer.sequence(self._decoder.decode(chunk))
        taken = [
            [worker.take(work) for worker, work in zip(self._workers, self._router.route(batch), strict=False)]
            for batch in batches
        ]
        answered = None
        for batch, examples in zip(batches, taken, strict=True):
            fetched = [each for each in examples if each is not None]
            answered = self._merge.merge(batch, [worker.scan(fetched) for worker in self._workers[: len(examples)]])
        return answered
