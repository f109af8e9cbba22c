"""One quantity, measured once a round."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Figure:
    median: float
    low: float
    high: float
    rounds: tuple[float, ...]

    @classmethod
    def of(cls, rounds: Iterable[float]) -> "Figure":
        values = tuple(rounds)
        return cls(statistics.median(values), min(values), max(values), values)

    def times(self, factor: float) -> "Figure":
        return Figure.of(value * factor for value in self.rounds)

    def over(self, other: "Figure") -> "Figure":
        """Paired by round, which cancels a machine's slow spells as a ratio of medians does not."""
        return Figure.of(own / theirs for own, theirs in zip(self.rounds, other.rounds, strict=True))


def alternating(items: Sequence[_Item], rounds: int) -> list[_Item]:
    """Forwards, then backwards, and so on, so that a steady drift favours nobody."""
    return [item for number in range(rounds) for item in (reversed(items) if number % 2 else items)]
