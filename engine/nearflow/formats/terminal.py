"""Outputs as a table for people to read, printed as they come."""

from collections.abc import Sequence

from msgspec import UNSET

from nearflow.outputs import Alert, Neighbor, Output, Rejected, Result, encode

_SHOWN_NEIGHBORS = 10
_SHOWN_CHARACTERS = 300


def harmless(text: str) -> str:
    """Escape what could move the cursor, recolour the screen or reverse the line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


class Table:
    def __init__(self) -> None:
        self._width = 0  # Of the id column. It only grows, so that rows stay in line.

    def lines(self, outputs: Sequence[Output]) -> str:
        names = [harmless(_name(output)) for output in outputs]
        rows = [
            (str(each.seq), each.type, name, harmless(_detail(each))) for each, name in zip(outputs, names, strict=True)
        ]
        if rows and not self._width:
            rows.insert(0, ("seq", "type", "id", "neighbours (distance)"))
        self._width = max([self._width, *(min(len(row[2]), 40) for row in rows)])
        return "".join(f"{seq:>7}  {kind:<8}  {name:<{self._width}}  {detail}\n" for seq, kind, name, detail in rows)


def _name(output: Output) -> str:
    name = output.id if isinstance(output, Result | Alert | Rejected) else output.watch
    return name if output.key is None else f"{output.key}/{name}"


def _detail(output: Output) -> str:
    if isinstance(output, Rejected):
        return output.error
    if isinstance(output, Alert):
        rules = {"duplicate": f"duplicate of {output.neighbor}", "watch": f"within watch {output.watch}"}
        return f"{rules.get(output.rule, output.rule)} ({output.distance:.6g})"
    shown = list(map(_neighbor, output.neighbors[:_SHOWN_NEIGHBORS])) or ["none"]
    if (more := len(output.neighbors) - _SHOWN_NEIGHBORS) > 0:
        shown.append(f"and {more:,} more")
    if isinstance(output, Result):
        shown += ["truncated"] * output.truncated
        extras = {"vote": output.vote, "average": output.average}
        shown += [f"{name}: {_json(value)}" for name, value in extras.items() if value is not UNSET]
    return "  ".join(shown)


def _neighbor(neighbor: Neighbor) -> str:
    return f"{neighbor.id} ({neighbor.distance:.6g})" + (f" {_json(neighbor.attrs)}" if neighbor.attrs else "")


def _json(value: object) -> str:
    text = encode(value).decode()
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."
