"""Reads a schema's `pattern`, which is ECMA-262's, with the few forms that Python's users add to it."""

import math
import re
from array import array
from dataclasses import dataclass
from functools import cache, lru_cache

from tritforge.requests.schemas import expressions as ex
from tritforge.requests.schemas.expressions import Node, Ranges
from tritforge.requests.schemas.limits import (
    MOST_DEPTH,
    MOST_PATTERN_LENGTH,
    MOST_PATTERN_PARTS,
    MOST_REPEATS,
    SchemaError,
    past_limit,
)

_DIGITS = ((0x30, 0x39),)
_WORD = ex.union([*_DIGITS, (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)])
_SPACES = ex.union(
    [(9, 13), (0x2000, 0x200A), *ex.ranges_of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")]
)
_CLASSES = {"d": _DIGITS, "w": _WORD, "s": _SPACES}
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "0": 0}
_DOT = ex.complement(ex.ranges_of("\n\r\u2028\u2029"))
_MOST_GROUP_DEPTH = MOST_DEPTH // 4  # a group becomes up to three, and llama.cpp stops at 128
_LONGEST_WRITTEN = 50_000
_LONGEST_LEAD = (
    200  # characters before a match that may start anywhere; without a bound, it might never start
)


class InvalidPattern(ValueError):
    """Says what is wrong with a pattern."""


def too_many_parts() -> SchemaError:
    return past_limit(MOST_PATTERN_PARTS, "parts of patterns", "shorten them, or lower their nested counts")


@dataclass(frozen=True)
class Pattern:
    tree: Node
    for_python: str  # the same meaning, for the `regex` package
    is_exact: bool  # false if the tree leaves out a lookaround, a word boundary or a backreference
    cost: int  # to compile it

    @property
    def is_anchored(self) -> bool:
        return _is_anchored(self.tree, at_start=True) and _is_anchored(self.tree, at_start=False)

    def for_engine(
        self, least: int = 0, most: float = math.inf, *, may_negate: bool = False
    ) -> tuple[str, int] | None:
        """A pattern for whole strings of these lengths, and its count of rules. None if there are none.

        Lengths that would make it too large are left out. If it still is, this raises TooComplexError.
        """
        lead, trail = ex.repeat(ex.ANY, 0, _LONGEST_LEAD), ex.repeat(ex.ANY, 0, math.inf)
        trailed = _padded(self.tree, trail, at_start=False)
        whole = _padded(trailed, lead, at_start=True)
        # Free text on both sides of a match makes too many ways to share a length, so one side goes first.
        is_possible = False
        for tree in dict.fromkeys([whole, trailed, _padded(self.tree, lead, at_start=True), self.tree]):
            try:
                narrowed = ex.Narrower().to_lengths(tree, least, most if most <= MOST_REPEATS else math.inf)
                if narrowed is not ex.NOTHING:
                    return _written(narrowed, may_negate)
            except (ex.TooComplexError, RecursionError):
                is_possible = True
        return _written(whole, may_negate) if is_possible else None


def _written(tree: Node, may_negate: bool) -> tuple[str, int]:
    writer = ex.Writer(_LONGEST_WRITTEN, may_negate=may_negate)
    try:
        return writer.pattern(tree), writer.rules
    except RecursionError:
        raise ex.TooComplexError from None


def _is_anchored(node: Node, *, at_start: bool) -> bool:
    return _padded(node, ex.ANY, at_start=at_start) == node


def _padded(node: Node, pad: Node, *, at_start: bool) -> Node:
    """Puts `pad` at one end of each alternative that has no anchor there."""
    if node == ex.Anchor(at_start):
        return node
    if isinstance(node, ex.Choice) and _has_anchor(node, at_start):
        return ex.choice(_padded(option, pad, at_start=at_start) for option in node.options)
    if isinstance(node, ex.Sequence) and _has_anchor(node, at_start):
        items, end = list(node.items), 0 if at_start else -1
        items[end] = _padded(items[end], pad, at_start=at_start)
        return ex.sequence(items)
    return ex.sequence([pad, node] if at_start else [node, pad])


def _has_anchor(node: Node, at_start: bool) -> bool:
    if isinstance(node, ex.Choice):
        return any(_has_anchor(option, at_start) for option in node.options)
    if isinstance(node, ex.Sequence) and node.items:
        return _has_anchor(node.items[0 if at_start else -1], at_start)
    return node == ex.Anchor(at_start)


@lru_cache(maxsize=256)
def parse(source: str) -> Pattern:
    if len(source) > MOST_PATTERN_LENGTH:
        raise past_limit(MOST_PATTERN_LENGTH, "characters in a pattern", "shorten the pattern")
    return _Parser(source).parse()


class _Parser:
    def __init__(self, source: str) -> None:
        self._rest = source
        self._python: list[str] = []
        self._is_exact = True
        self._ranges = 0
        self._copies = 0  # of atoms, once the least count of each repeat is written out, as `regex` does
        flags = self._take(r"\(\?([isu]+)\)")
        self._flags = flags[1] if flags else ""

    def parse(self) -> Pattern:
        tree = self._choice(0)
        if self._rest:
            raise InvalidPattern("a ) has no (")
        return Pattern(tree, "".join(self._python), self._is_exact, self._copies + self._ranges)

    def _take(self, token: str) -> re.Match[str] | None:
        if found := re.match(token, self._rest, re.DOTALL | re.ASCII):
            self._rest = self._rest[found.end() :]
        return found

    def _choice(self, depth: int) -> Node:
        if depth > _MOST_GROUP_DEPTH:
            raise past_limit(_MOST_GROUP_DEPTH, "nested groups in a pattern", "make the pattern flatter")
        options: list[list[Node]] = [[]]
        while self._rest and self._rest[0] != ")":
            if self._take(r"\|"):
                self._python.append("|")
                options.append([])
            else:
                options[-1].append(self._term(depth))
                if self._copies + self._ranges > MOST_PATTERN_PARTS:
                    raise too_many_parts()
        return ex.choice(map(ex.sequence, options))

    def _term(self, depth: int) -> Node:
        if self._counts():
            raise InvalidPattern("a quantifier has nothing to repeat")
        before = self._copies
        self._copies += 1
        atom = self._atom(depth)
        if not (counts := self._counts()):
            return atom
        least, most = counts
        if least > most:
            raise InvalidPattern("a quantifier's counts are out of order")
        self._copies += (self._copies - before) * max(least - 1, 0)
        if least > MOST_REPEATS:
            raise past_limit(MOST_REPEATS, "required repetitions", "lower the pattern's counts")
        self._python.append(f"{{{least},{'' if most == math.inf else most}}}")
        if self._take(r"\?"):  # being lazy changes where a match ends, but not whether there is one
            self._python.append("?")
        return ex.repeat(atom, least, most)

    def _counts(self) -> tuple[int, float] | None:
        if not (found := self._take(r"[*+?]|\{(\d{1,30})(,(\d{0,30}))?\}")):
            return None
        if not found[1]:
            return int(found[0] == "+"), 1 if found[0] == "?" else math.inf
        most = found[3] if found[2] else found[1]
        return int(found[1]), int(most) if most and int(most) < 1 << 30 else math.inf

    def _atom(self, depth: int) -> Node:
        if anchor := self._take(r"(\^|\\A)|\$|\\[Zz]"):
            self._python.append(r"(?:\A)" if anchor[1] else r"(?:\Z)")
            return ex.Anchor(at_start=bool(anchor[1]))
        if boundary := self._take(r"\\[bB]"):
            self._python.append(f"(?a:{boundary[0]})")
            self._is_exact = False
            return ex.EMPTY
        if reference := self._take(r"\\([1-9]\d?)|\\k<(\w+)>|\(\?P=(\w+)\)"):
            group = reference[reference.lastindex or 0]
            # A group that took no part matches the empty text.
            self._python.append(rf"(?({group})(?{'i' if 'i' in self._flags else ''}:\g<{group}>))")
            self._is_exact = False
            return ex.repeat(ex.ANY, 0, math.inf)
        if opening := self._take(r"\((?:\?(?::|(<?[=!])|P?<\w+>)|(?!\?))"):
            self._python.append(opening[0])
            inner = self._choice(depth + 1)
            if not self._take(r"\)"):
                raise InvalidPattern("a ( has no )")
            self._python.append(")")
            self._is_exact &= not opening[1]
            return ex.EMPTY if opening[1] else inner
        if self._rest[0] == "(":
            raise InvalidPattern(f"{self._rest[:3]} starts no known kind of group")
        ranges = self._set()
        self._ranges += len(ranges)
        self._python.append(f"[{ex.class_members(ranges)}]" if ranges else "(?!)")
        return ex.characters(ranges)

    def _set(self) -> Ranges:
        if self._take(r"\."):
            return ex.complement(()) if "s" in self._flags else _DOT
        if not (opening := self._take(r"\[(\^)?")):
            return self._in_any_case(_as_ranges(self._member()))
        members: set[Ranges] = set()
        while not self._take(r"\]"):
            if not self._rest:
                raise InvalidPattern("a [ has no ]")
            first = self._member()
            if isinstance(first, int) and self._take(r"-(?=[^]])(?!\\[dwspDWSP])"):
                last = self._member()
                if not isinstance(last, int) or last < first:
                    raise InvalidPattern("a range of characters is out of order")
                first = ((first, last),)
            members.add(_as_ranges(first))
        ranges = self._in_any_case(ex.union(span for member in members for span in member))
        return ex.complement(ranges) if opening[1] else ranges

    def _in_any_case(self, ranges: Ranges) -> Ranges:
        if "i" not in self._flags:
            return ranges
        # Latin, Greek, Cyrillic and Armenian lie below 0x590.
        letters = [chr(code) for first, last in ranges for code in range(first, min(last + 1, 0x590))]
        self._ranges += len(letters) // 4
        others = (c.swapcase() for c in letters if c.swapcase().swapcase() == c and len(c.swapcase()) == 1)
        return ex.union(ranges + ex.ranges_of("".join(others)))

    def _member(self) -> int | Ranges:
        """One code point, or a class such as \\d."""
        if self._rest[0] != "\\":
            code, self._rest = ord(self._rest[0]), self._rest[1:]
            return code
        if found := self._take(r"\\([dwsDWS])|\\([pP])\{([\w= ]{1,60})\}"):
            ranges = _CLASSES[found[1].lower()] if found[1] else _with_property(found[3])
            return ex.complement(ranges) if found[0][1].isupper() else ranges
        if found := self._take(r"\\u((?i:d[89ab][\da-f]{2}))\\u((?i:d[c-f][\da-f]{2}))"):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self._take(r"\\(?:x(H{2})|u(H{4})|U(H{8})|[ux]\{(H{1,6})\})".replace("H", r"[\da-fA-F]")):
            if (code := int(found[found.lastindex or 0], 16)) > ex.LAST_CODE_POINT:
                raise InvalidPattern(f"{found[0]} is no character")
            return code
        if found := self._take(r"\\c([A-Za-z])"):
            return ord(found[1]) % 32
        if found := self._take(r"\\([btnvfr0]|[^A-Za-z\d])"):
            return _CONTROLS.get(found[1], ord(found[1]))
        raise InvalidPattern(f"{self._rest[:2]} is no known escape")


def _as_ranges(member: int | Ranges) -> Ranges:
    return ((member, member),) if isinstance(member, int) else member


@lru_cache(maxsize=64)
def _with_property(name: str) -> Ranges:
    import regex

    try:
        runs = regex.finditer(rf"\p{{{name}}}+", _assigned_planes())
    except regex.error:
        raise InvalidPattern(f"{name} is no Unicode property") from None
    return tuple((run.start(), run.end() - 1) for run in runs)


@cache
def _assigned_planes() -> str:
    """Each code point at its own index. The planes above these hold only tags and private use."""
    return array("I", range(0x40000)).tobytes().decode("utf-32", "surrogatepass")
