"""Checks that a regular expression keeps to the syntax that the engine's matcher runs exactly."""

import re
from collections.abc import Iterator
from pathlib import Path

from tritforge.convert.vocabulary.records import damaged, unsupported

MAX_PATTERN_LENGTH = 16384
MAX_DEPTH = 32
MAX_REPEAT = 1000

PROPERTIES = re.compile(
    "L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cfon]?|Space|Word"
    "|Arabic|Cyrillic|Devanagari|Greek|Han|Hangul|Hebrew|Hiragana|Katakana|Khmer|Lao|Latin|Myanmar|Thai"
)

_ESCAPE = r"""
    (?P<property> \\[pP]\{\^?(?P<name>[^}]{0,40})\} )
  | (?P<escape>   \\[sSdDwWhHtnrfvae] | \\x[0-7][0-9a-fA-F] | \\x\{[0-9a-fA-F]{1,6}\} | \\u[0-9a-fA-F]{4}
                | \\[^0-9a-zA-Z] )
"""
_OUTSIDE = re.compile(
    _ESCAPE
    + r"""
  | (?P<anchor>  \\[AzZbB] | [$^] )
  | (?P<flag>    \A\(\?i\) )
  | (?P<look>    \(\?<?[=!] )
  | (?P<group>   \((?!\?) | \(\?(?:[:>]|-?i:) )
  | (?P<end>     \) )
  | (?P<bar>     \| )
  | (?P<repeat>  (?:[*+?] | \{(?=,?[0-9])(?P<least>[0-9]{0,9})(?:,(?P<most>[0-9]{0,9}))?\}) [?+]? )
  | (?P<other>   \\.? | \(\?.{0,2} | \[: | \{ )
  | (?P<open>    \[\^?\]? )
  | (?P<literal> . )
""",
    re.VERBOSE | re.DOTALL,
)
_IN_BRACKETS = re.compile(
    _ESCAPE
    + r"| (?P<other> \\.? | \[: | -- | ~~ ) | (?P<open> \[\^?\]? ) | (?P<close> \] ) | (?P<literal> . )",
    re.VERBOSE | re.DOTALL,
)

# What \w means to Rust's regex crates: the two joiners count.
RUST_WORD = r"[\w\u200c\u200d]"

# tokenizers 1.0 also writes the dialect of the Rust crate fancy-regex, in which these mean something else.
_FROM_FANCY_REGEX = {
    "^": r"\A",
    "$": r"\z",
    r"\w": RUST_WORD,
    r"\W": f"[^{RUST_WORD}]",
    r"\b": f"(?:(?<={RUST_WORD})(?!{RUST_WORD})|(?<!{RUST_WORD})(?={RUST_WORD}))",
    r"\B": f"(?:(?<={RUST_WORD})(?={RUST_WORD})|(?<!{RUST_WORD})(?!{RUST_WORD}))",
}
_AMBIGUOUS_IN_FANCY_REGEX = re.compile(r"\{.*\}\+|\{\d+\}\?|\\[Z<>]")


def literal_pattern(text: str) -> str:
    return re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", text)


def checked_pattern(pattern: str, path: Path, *, fancy_regex: bool = False) -> str:
    """The pattern in Oniguruma's dialect, which is the one stored."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise unsupported(path, f"a pattern of more than {MAX_PATTERN_LENGTH} characters")
    items = list(_items(pattern, path))
    _check_structure(items, path)
    if not fancy_regex:
        return pattern
    for item in items:
        if _AMBIGUOUS_IN_FANCY_REGEX.fullmatch(item[0]):
            raise unsupported(path, f"{item[0]!r} in a fancy_regex pattern")
    return "".join(
        _FROM_FANCY_REGEX.get(item[0], item[0]) if item.lastgroup != "literal" else item[0] for item in items
    )


def _items(pattern: str, path: Path) -> Iterator[re.Match[str]]:
    at = depth = 0
    while item := (_IN_BRACKETS if depth else _OUTSIDE).match(pattern, at):
        if item.lastgroup == "other" or (
            item.lastgroup == "property" and not PROPERTIES.fullmatch(item["name"])
        ):
            raise unsupported(path, f"{_shown(item[0])} in a pattern")
        depth += (item.lastgroup == "open") - (item.lastgroup == "close")
        if depth > MAX_DEPTH:
            raise unsupported(path, f"a pattern nested more than {MAX_DEPTH} deep")
        at = item.end()
        yield item
    if depth:
        raise damaged(path, "a pattern has an unclosed [")


def _check_structure(items: list[re.Match[str]], path: Path) -> None:
    # For each open group: its kind, and for each item of each alternative whether it may match nothing.
    groups: list[tuple[str, list[list[bool]]]] = [("pattern", [[]])]
    for item in items:
        if item.re is not _OUTSIDE or item.lastgroup == "flag":
            continue
        kind, alternatives = groups[-1]
        if item.lastgroup in ("group", "look"):
            groups.append((item.lastgroup, [[]]))
            if len(groups) > MAX_DEPTH:
                raise unsupported(path, f"a pattern nested more than {MAX_DEPTH} deep")
        elif item.lastgroup == "end":
            if kind == "pattern":
                raise damaged(path, "a pattern has an unmatched )")
            groups.pop()
            groups[-1][1][-1].append(kind == "look" or any(map(all, alternatives)))
        elif item.lastgroup == "bar":
            alternatives.append([])
        elif item.lastgroup == "repeat":
            if not alternatives[-1]:
                raise damaged(path, f"a pattern has nothing before {item[0]}")
            alternatives[-1][-1] = _check_repeat(item, alternatives[-1][-1], path)
        else:
            alternatives[-1].append(item.lastgroup == "anchor")
    if len(groups) > 1:
        raise damaged(path, "a pattern has an unclosed (")


def _check_repeat(item: re.Match[str], may_be_empty: bool, path: Path) -> bool:
    """Return whether the repeat as a whole may match nothing."""
    counts = [int(count) for count in (item["least"], item["most"]) if count]
    if counts != sorted(counts) or max(counts, default=0) > MAX_REPEAT:
        raise unsupported(path, f"the repeat {item[0]} in a pattern")
    # Engines disagree on when such a loop ends.
    if may_be_empty and not item[0].startswith("?"):
        raise unsupported(path, f"{item[0]} on a part of a pattern that may be empty")
    optional_count = item["most"] is None and item[0].endswith("}?")
    return may_be_empty or optional_count or not (item[0].startswith("+") or int(item["least"] or 0))


def _shown(syntax: str) -> str:
    return syntax if syntax.isprintable() else repr(syntax)
