"""Regular expressions as trees, which can be narrowed to a length and written in llama.cpp's dialect."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tritforge.requests.schemas.limits import MOST_REPEATS

Ranges = tuple[tuple[int, int], ...]  # of code points: inclusive, sorted and apart
LAST_CODE_POINT = 0x10FFFF


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    joined: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(joined[-1][1], last)
        else:
            joined.append((first, last))
    return tuple(joined)


def complement(ranges: Ranges) -> Ranges:
    starts = [0, *(last + 1 for _, last in ranges)]
    ends = [*(first - 1 for first, _ in ranges), LAST_CODE_POINT]
    return tuple((start, end) for start, end in zip(starts, ends, strict=True) if start <= end)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    return complement(union(complement(ranges) + removed))


def ranges_of(characters: str) -> Ranges:
    return union((ord(character), ord(character)) for character in characters)


@dataclass(frozen=True)
class Characters:
    ranges: Ranges
    lengths = (1, 1)


@dataclass(frozen=True)
class Anchor:
    at_start: bool
    lengths = (0, 0)


@dataclass(frozen=True)
class Sequence:
    items: tuple["Node", ...]

    @cached_property
    def lengths(self) -> tuple[float, float]:
        return sum(item.lengths[0] for item in self.items), sum(item.lengths[1] for item in self.items)


@dataclass(frozen=True)
class Choice:
    options: tuple["Node", ...]

    @cached_property
    def lengths(self) -> tuple[float, float]:
        shortest = min((option.lengths[0] for option in self.options), default=0)
        return shortest, max((option.lengths[1] for option in self.options), default=0)


@dataclass(frozen=True)
class Repeat:
    item: "Node"
    least: int
    most: float  # a whole number, or infinity

    @cached_property
    def lengths(self) -> tuple[float, float]:
        return self.item.lengths[0] * self.least, self.item.lengths[1] * self.most


Node = Characters | Anchor | Sequence | Choice | Repeat
EMPTY, NOTHING = Sequence(()), Choice(())  # the first matches "", and the second no text at all
_SURROGATES = ((0xD800, 0xDFFF),)
ANY = Characters(complement(_SURROGATES))


class TooComplexError(Exception):
    """An expression would grow beyond what is worth giving to the engine."""


def characters(ranges: Ranges) -> Node:
    ranges = without(ranges, _SURROGATES)
    return Characters(ranges) if ranges else NOTHING


def sequence(items: Iterable[Node]) -> Node:
    flat = [part for item in items for part in (item.items if isinstance(item, Sequence) else [item])]
    if any(item is NOTHING for item in flat):
        return NOTHING
    return flat[0] if len(flat) == 1 else Sequence(tuple(flat))


def choice(options: Iterable[Node]) -> Node:
    possible = [option for option in options if option is not NOTHING]
    if len(possible) < 2:
        return possible[0] if possible else NOTHING
    return Choice(tuple(possible))


def repeat(item: Node, least: int, most: float) -> Node:
    if least > most or (item is NOTHING and least):
        return NOTHING
    if most == 0 or item.lengths[1] == 0:
        return EMPTY
    return item if least == most == 1 else Repeat(item, least, most)


def any_of(words: Iterable[str]) -> Node:
    """The words with their common starts shared, so that the engine follows few of them at a time."""
    rests: dict[str, list[str]] = {}
    for word in words:
        rests.setdefault(word[:1], []).append(word)
    options = []
    for first, alike in rests.items():
        start = _common_start(min(alike), max(alike))
        rest = any_of(word[len(start) :] for word in alike) if first and len(alike) > 1 else EMPTY
        options.append(sequence([*(Characters(((ord(c), ord(c)),)) for c in start), rest]))
    return choice(options)


def _common_start(one: str, other: str) -> str:
    return one[: next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))]


class Narrower:
    """Narrows expressions to the texts of certain lengths, and gives up after a fixed amount of work."""

    def __init__(self) -> None:
        self._steps_left = 1000

    def to_lengths(self, node: Node, least: float, most: float) -> Node:
        shortest, longest = node.lengths
        if least > longest or most < shortest or least > most:
            return NOTHING
        if least <= shortest and longest <= most:
            return node
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooComplexError
        if isinstance(node, Choice):
            return choice(self.to_lengths(option, least, most) for option in node.options)
        if isinstance(node, Repeat):
            return self._repeat(node, least, most)
        assert isinstance(node, Sequence)
        varied = next(n for n, item in enumerate(node.items) if item.lengths[0] < item.lengths[1])
        fixed = sequence(node.items[:varied])
        taken = fixed.lengths[0]
        rest = self._pair(node.items[varied], sequence(node.items[varied + 1 :]), least - taken, most - taken)
        return sequence([fixed, rest])

    def _repeat(self, node: Repeat, least: float, most: float) -> Node:
        shortest, longest = node.item.lengths
        if shortest == longest:
            count = most if most == math.inf else most // longest
            return repeat(node.item, max(node.least, math.ceil(least / longest)), min(node.most, count))
        fewer = repeat(node.item, max(node.least - 1, 0) if shortest else 0, node.most - 1)
        some = self._pair(self.to_lengths(node.item, 1, math.inf), fewer, least, most)
        return choice([some, EMPTY]) if least <= 0 and node.lengths[0] == 0 else some

    def _pair(self, head: Node, tail: Node, least: float, most: float) -> Node:
        shortest, longest = tail.lengths
        if shortest == longest:
            return sequence([self.to_lengths(head, least - longest, most - longest), tail])
        options, length = [], head.lengths[0]
        while length <= min(head.lengths[1], most - shortest):
            if most == math.inf and length + shortest >= least:  # from here on, any tail will do
                options.append(sequence([self.to_lengths(head, length, most), tail]))
                break
            if (start := self.to_lengths(head, length, length)) is not NOTHING:
                options.append(sequence([start, self.to_lengths(tail, least - length, most - length)]))
            length += 1
        return choice(options)


_ESCAPED = union([(0, 0x1F), *ranges_of('"\\')])  # what a JSON string cannot hold as it is
_MOST_OPTIONAL_ITEMS = 50  # in a sequence; the time that llama.cpp takes grows with their cube
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "\n": "n", "\r": "r", "\t": "t"}


class Writer:
    """Writes a pattern that llama.cpp turns into a right grammar.

    llama.cpp matches a pattern against the JSON text between the quotes, so escapes are spelled out.
    Its negated classes are easier to read, but also match bytes that are not UTF-8.
    """

    def __init__(self, most_characters: int, *, may_negate: bool = False) -> None:
        self._may_negate = may_negate
        self.rules = 0
        self._left = most_characters
        self._narrower = Narrower()
        self._enclosing: float = 1  # the product of the counts around what is being written

    def pattern(self, node: Node) -> str:
        return f"^{self._write(node)}$"

    def _write(self, node: Node) -> str:
        if isinstance(node, Characters):
            text = _characters(node.ranges, self._may_negate)
            self._left -= len(text)
            if self._left < 0:
                raise TooComplexError
            return text
        if isinstance(node, Sequence):
            if sum(item.lengths[0] == 0 for item in node.items) > _MOST_OPTIONAL_ITEMS:
                raise TooComplexError
            return "".join(map(self._write, node.items))
        if isinstance(node, Choice):
            return f"({'|'.join(map(self._write, node.options))})"
        return self._repeat(node) if isinstance(node, Repeat) else ""

    def _repeat(self, node: Repeat) -> str:
        item, least, most = node.item, node.least, node.most
        if item.lengths[0] == 0:  # llama.cpp takes a repeat of the empty text for left recursion
            item, least = self._narrower.to_lengths(item, 1, math.inf), 0
        enclosing = self._enclosing
        if most * enclosing > MOST_REPEATS:  # llama.cpp may have to follow every combination of nested counts
            most = math.inf if least < most else most
        self._enclosing *= most if least < most < math.inf else 1
        text = self._write(item)
        self._enclosing = enclosing
        is_wide = isinstance(item, Characters) and not text.isascii()  # llama.cpp would repeat its last byte
        if is_wide or not isinstance(item, Characters | Choice):
            text = f"({text})"
        if most == math.inf:
            self.rules += least
            return text + {0: "*", 1: "+"}.get(least, f"{{{least},}}")
        self.rules += int(most)
        if least == most:
            return f"{text}{{{least}}}"
        return f"{text}?" if most == 1 else f"{text}{{{least},{int(most)}}}"


@lru_cache(maxsize=1024)
def _characters(ranges: Ranges, may_negate: bool) -> str:
    """One character, a class or a group, so that a quantifier may follow."""
    first = chr(ranges[0][0])
    if ranges == ((ord(first), ord(first)),) and (first.isalnum() or first in " -_@:/,"):
        return first
    plain = without(ranges, _ESCAPED)
    short = "".join(code for c, code in _SHORT_ESCAPES.items() if any(a <= ord(c) <= b for a, b in ranges))
    escapes = rf"\\[{class_members(ranges_of(short))}]" if short else ""
    if not plain:
        return f"({escapes})" if short else rf"(\\u{ord(first):04x})"
    excluded = without(complement(plain), _SURROGATES)
    members = f"^{class_members(excluded)}" if may_negate and excluded[-1][1] < 0x80 else class_members(plain)
    return f"([{members}]|{escapes})" if short else f"[{members}]"


def class_members(ranges: Ranges) -> str:
    """What goes between the brackets, in a form that both llama.cpp and Python read."""
    return "".join(_member(a) if a == b else f"{_member(a)}-{_member(b)}" for a, b in ranges)


def _member(code: int) -> str:
    if chr(code) in "\\[]-":
        return "\\" + chr(code)
    if 0x20 <= code < 0x7F and chr(code) != "^":
        return chr(code)
    return rf"\x{code:02x}" if code < 0x100 else rf"\u{code:04x}" if code < 0x10000 else rf"\U{code:08x}"
