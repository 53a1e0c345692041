"""One measured figure and its target."""

from dataclasses import dataclass

HEADINGS = ("What", "Nearflow", "Beside", "Ratio", "Target", "Verdict")


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Figure:
    """The bounds apply to the ratio `ours / peer` or, without a peer, to `ours`. With none it is only reported."""

    what: str
    ours: float
    unit: str
    peer: float | None = None
    peer_name: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def __post_init__(self) -> None:
        # NumPy's scalars do not encode as JSON.
        for name in ("ours", "peer", "at_least", "at_most"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(value))

    @property
    def ratio(self) -> float | None:
        return None if self.peer is None else self.ours / self.peer

    @property
    def met(self) -> bool | None:
        if self.at_least is None and self.at_most is None:
            return None
        value = self.ours if self.ratio is None else self.ratio
        return (self.at_least is None or value >= self.at_least) and (self.at_most is None or value <= self.at_most)

    def cells(self) -> tuple[str, ...]:
        """Its row under `HEADINGS`."""
        unit = f" {self.unit}" if self.peer is None else "×"
        bounds = [("≥", self.at_least), ("≤", self.at_most)]
        return (
            self.what,
            f"{_number(self.ours)} {self.unit}".strip(),
            "" if self.peer is None else f"{_number(self.peer)} ({self.peer_name})",
            "" if self.ratio is None else f"{_number(self.ratio)}×",
            ", ".join(f"{sign} {bound:g}{unit}".strip() for sign, bound in bounds if bound is not None),
            {None: "", True: "met", False: "**missed**"}[self.met],
        )
