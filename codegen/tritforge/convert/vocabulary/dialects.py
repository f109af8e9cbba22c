"""Patterns are stored in Oniguruma's dialect. Whether one can be run is for the engine to say."""

import re
from pathlib import Path

from tritforge.convert.vocabulary.records import unsupported

# What \w means to Rust's regex crates: the two joiners count.
RUST_WORD = r"[\w\u200c\u200d]"

_ANYWHERE = {r"\w": RUST_WORD, r"\W": f"[^{RUST_WORD}]"}
_OUTSIDE_BRACKETS = _ANYWHERE | {
    "^": r"\A",
    "$": r"\z",
    r"\b": f"(?:(?<={RUST_WORD})(?!{RUST_WORD})|(?<!{RUST_WORD})(?={RUST_WORD}))",
    r"\B": f"(?:(?<={RUST_WORD})(?={RUST_WORD})|(?<!{RUST_WORD})(?!{RUST_WORD}))",
}
_PIECE = re.compile(r"\\[pPx]\{[\w^]*\}|\\.|\[\^?\]?|\{[\d,]+\}[?+]?|.", re.DOTALL)
_AMBIGUOUS = re.compile(r"\{.*\}\+|\{\d+\}\?|\\[Z<>]")


def literal_pattern(text: str) -> str:
    return re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", text)


def from_fancy_regex(pattern: str, path: Path) -> str:
    """tokenizers 1.0 also writes this Rust crate's dialect, in which a few things mean something else."""
    pieces, brackets = [], 0
    for piece in _PIECE.findall(pattern):
        if _AMBIGUOUS.fullmatch(piece):
            raise unsupported(path, f"{piece[:40]!r} in a fancy_regex pattern")
        pieces.append((_ANYWHERE if brackets else _OUTSIDE_BRACKETS).get(piece, piece))
        brackets = max(0, brackets + piece.startswith("[") - (piece == "]"))
    return "".join(pieces)
