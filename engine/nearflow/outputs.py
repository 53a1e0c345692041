"""What the engine emits. Each struct encodes to its JSON form; fields at their default are left out."""

from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import UNSET, Struct, UnsetType

Time: TypeAlias = str | int | float


class Neighbor(Struct, omit_defaults=True, gc=False):
    id: str
    distance: float
    attrs: dict[str, Any] | None = None


class _Output(Struct, tag_field="type", omit_defaults=True, gc=False):
    seq: int

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    def to_dict(self) -> dict[str, Any]:
        """The output as its JSON form reads."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


class Result(_Output, tag="result"):
    """The answer to a `query` or an `observe`."""

    id: str
    neighbors: list[Neighbor]
    key: str | None = None
    time: Time | None = None
    truncated: bool = False
    vote: Any | UnsetType = UNSET
    average: float | UnsetType | None = UNSET


class Alert(_Output, tag="alert"):
    """A write that is a near copy, is novel, or falls within a watch's radius."""

    id: str
    rule: Literal["duplicate", "novel", "watch"]
    distance: float
    neighbor: str | None = None
    watch: str | None = None
    key: str | None = None
    time: Time | None = None


class Update(_Output, tag="update"):
    """The new list of a top-k watch."""

    watch: str
    neighbors: list[Neighbor]
    key: str | None = None
    time: Time | None = None


class Rejected(_Output, tag="rejected"):
    """An event that was refused, with the cause and the event's text."""

    id: str
    error: str
    event: str
    key: str | None = None
    time: Time | None = None


Output: TypeAlias = Result | Alert | Update | Rejected

# The name that `--emit` and the Redis streams use for each type.
STREAMS: dict[type, str] = {Result: "results", Alert: "alerts", Update: "alerts", Rejected: "rejected"}


class Reply(Struct, omit_defaults=True):
    """The answer to a request: the outputs of its events, whatever `--emit` says."""

    outputs: list[Output]
    first_seq: int
    # How many of its events are stored, but still wait for the watermark. Their outputs go to the streams only.
    waiting: int = 0


encode = msgspec.json.Encoder().encode
encode_lines = msgspec.json.Encoder().encode_lines
decode = msgspec.json.Decoder(Output).decode
