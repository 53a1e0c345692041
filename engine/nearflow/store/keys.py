"""The names of a collection's keys.

All but the shards share the hash tag `{NAME}`, so one transaction reaches them on a Cluster too. Each shard has a tag
of its own, `{NAME/SHARD}`, which spreads the items over the nodes. A name holds no brace, slash or glob character.
"""

from dataclasses import dataclass

FORMAT = 1  # Of the layout, and of the bytes in it.
STREAMS = ("results", "alerts", "rejected")


@dataclass(frozen=True, slots=True)
class Keys:
    name: str

    def of(self, suffix: str) -> str:
        """A key in the collection's own slot. `drop` deletes them all."""
        return f"nearflow:{{{self.name}}}:{suffix}"

    @property
    def events(self) -> str:
        """The input stream."""
        return self.of("events")

    @property
    def control(self) -> str:
        """A hash: the format, the remembered options, the checkpoint and each source's cursor."""
        return self.of("control")

    @property
    def state(self) -> str:
        """A hash: everything that the dataflow keeps, other than items."""
        return self.of("state")

    @property
    def pending(self) -> str:
        """A hash: what is committed, but may not have reached its shard or its output yet."""
        return self.of("pending")

    @property
    def staged(self) -> str:
        """A hash: the pieces of a commit that is on its way."""
        return self.of("staged")

    @property
    def engine(self) -> str:
        """A string that exists while an engine is alive, and for a few seconds after one is killed."""
        return self.of("engine")

    @property
    def exporting(self) -> str:
        """A string that exists while an export is under way."""
        return self.of("exporting")

    @property
    def journal(self) -> str:
        """A list: what each commit changed while `exporting` existed."""
        return self.of("journal")

    def reply(self, mailbox: str) -> str:
        """A stream of replies to one sender, each with the fields `id` and `json`."""
        return self.of(f"reply:{mailbox}")

    def shard(self, shard: int) -> str:
        """A hash of items."""
        return f"nearflow:{{{self.name}/{shard}}}:items"

    @property
    def pattern(self) -> str:
        """Matches every key of this collection, and none of another."""
        return f"nearflow:{{{self.name}[}}/]*"


def cursor_field(source: str) -> str:
    """The field of `Keys.control` that holds a source's committed cursor."""
    return f"cursor:{source}"
