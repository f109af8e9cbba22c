"""Bounds and multiples, in terms of the two things that llama.cpp enforces: ranges of integers, and lists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from tritforge.requests.schemas.document import Json

LARGEST_INTEGER = 2**63 - 2  # llama.cpp reads bounds as int64, and takes its extremes to mean none
_MOST_LISTED = 1001
_TENTH = Fraction(1, 10)


def exact(number: float) -> Fraction:
    """The decimal that was written, and not the binary fraction nearest to it."""
    return Fraction(repr(number))


@dataclass(frozen=True)
class Bounds:
    """The bounds that all of some schemas put on a number."""

    parts: Sequence[Json]

    def values(self, *keywords: str) -> list[Fraction]:
        return [exact(part[keyword]) for part in self.parts for keyword in keywords if keyword in part]

    def multiples(self, step: Fraction) -> tuple[float, float]:
        """The first and the last n for which n * step lies within the bounds."""
        firsts = [math.ceil(bound / step) for bound in self.values("minimum")]
        firsts += [math.floor(bound / step) + 1 for bound in self.values("exclusiveMinimum")]
        lasts = [math.floor(bound / step) for bound in self.values("maximum")]
        lasts += [math.ceil(bound / step) - 1 for bound in self.values("exclusiveMaximum")]
        return max(firsts, default=-math.inf), min(lasts, default=math.inf)

    def are_few(self, step: Fraction) -> bool:
        first, last = self.multiples(step)
        return first != -math.inf and last < first + _MOST_LISTED


def number_schemas(parts: Sequence[Json], *, is_integer: bool) -> list[Json]:
    """Alternatives for a number that all of `parts` describe."""
    bounds = Bounds(parts)
    if steps := bounds.values("multipleOf") + ([Fraction(1)] if is_integer else []):
        step = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
        if step == 1:
            return _integers(bounds)
        if bounds.are_few(step) or step.numerator > 1:
            return _listed(bounds, step, is_integer=is_integer)
        if step > _TENTH:
            return _listed(bounds, step, is_integer=False) + _integers(bounds)
    else:
        low = max(bounds.values("minimum", "exclusiveMinimum"), default=None)
        high = min(bounds.values("maximum", "exclusiveMaximum"), default=None)
        if low is not None and high is not None and high - low <= 100:
            if high <= low:
                is_closed = high == low and low not in bounds.values("exclusiveMinimum", "exclusiveMaximum")
                return [{"enum": [float(low)]}] if is_closed else []
            step = _TENTH
            while (high - low) / step <= 20:
                step /= 10
            return _listed(bounds, step, is_integer=False)
    # A list would cost prices and coordinates their decimals, and models seldom leave such a range.
    first, last = bounds.multiples(Fraction(1))
    return [{"type": "number"}] if first <= 1 <= last else _integers(bounds)


def rules_for(schema: Json) -> int:
    """About how many rules llama.cpp makes for a list or a range."""
    digits = max(len(str(schema.get(bound, ""))) for bound in ("minimum", "maximum"))
    return len(schema.get("enum", ())) + 10 * digits


def _integers(bounds: Bounds) -> list[Json]:
    first, last = bounds.multiples(Fraction(1))
    if first == -math.inf and last == math.inf:
        return [{"type": "integer"}]
    if first > LARGEST_INTEGER or last < -LARGEST_INTEGER:
        return _listed(bounds, Fraction(10) ** (len(str(min(abs(first), abs(last)))) - 3), is_integer=True)
    # Both bounds are always given: with a minimum of 100 alone, llama.cpp allows 10.
    first, last = max(first, -LARGEST_INTEGER), min(last, LARGEST_INTEGER)
    return [{"type": "integer", "minimum": first, "maximum": last}] if first <= last else []


def _listed(bounds: Bounds, step: Fraction, *, is_integer: bool) -> list[Json]:
    """All the multiples, or if they are too many, those nearest to zero and round ones beyond them."""
    first, last = bounds.multiples(step)
    if bounds.are_few(step):
        counts = list(range(int(first), int(last) + 1))
    else:
        nearest = int(min(max(first, 0), last))
        start = int(max(first, min(nearest - 100, last - 500)))
        rounded = [digits * 10**zeros for zeros in range(1, 6) for digits in range(10, 100)]
        wanted = {*range(start, start + 501), *(n if last > 0 else -n for n in rounded)}
        counts = sorted(n for n in wanted if first <= n <= last)
    values: list[float] = []
    for value in (count * step for count in counts if abs(count * step) < 1e308):
        if value.denominator == 1 and abs(value) <= LARGEST_INTEGER:
            values.append(int(value))
            if is_integer or step.denominator == 1:
                continue
        if exact(float(value)) == value:  # a model that has begun 1.0 must be able to end it
            values.append(float(value))
    return [{"enum": values}] if values else []
