"""Added tokens: those that are matched in the text before it is split."""

from collections.abc import Iterable
from typing import NamedTuple

from tritforge.convert.vocabulary.records import SPACE_MARK, Added, Token, TokenType, Vocabulary, damaged
from tritforge.formats.json_section import Section


class AddedToken(NamedTuple):
    id: int
    text: str
    flags: Added


def read_added_token(entry: Section, index: int) -> AddedToken:
    special = entry.get("special", bool, False)
    switches = {
        Added.SPECIAL: special,
        Added.LSTRIP: entry.get("lstrip", bool, False),
        Added.RSTRIP: entry.get("rstrip", bool, False),
        Added.SINGLE_WORD: entry.get("single_word", bool, False),
        Added.NORMALIZED: entry.get("normalized", bool, not special),
    }
    return AddedToken(
        index, entry.get("content", str), Added(sum(flag for flag, on in switches.items() if on))
    )


def add_tokens(vocabulary: Vocabulary, additions: Iterable[AddedToken]) -> None:
    """A text that the vocabulary already has keeps its id, as in the tokenizers package."""
    ids = vocabulary.ids()
    merged = {left + right for left, right in vocabulary.merges}
    for index, text, flags in additions:
        if text in ids:
            index = ids[text]
            flags |= vocabulary.added.get(index, Added(0)) & Added.OUTSIDE_MODEL
        elif index in vocabulary.tokens:
            raise damaged(vocabulary.source, f"the added token {text[:40]!r} has the id of another, {index}")
        else:
            flags |= Added.OUTSIDE_MODEL
        token = vocabulary.tokens.get(index, Token(text))
        # A USER_DEFINED token is printed as it is spelt, which is wrong where the spelling is an encoding.
        if vocabulary.byte_level:
            encoded = (
                not flags & Added.OUTSIDE_MODEL and not text.isascii() and (len(text) == 1 or text in merged)
            )
        else:
            encoded = SPACE_MARK in text or token.type is TokenType.BYTE
        if flags & Added.SPECIAL:
            token = token._replace(
                type=TokenType.UNKNOWN if index == vocabulary.unknown else TokenType.CONTROL
            )
        elif not encoded:
            token = token._replace(type=TokenType.USER_DEFINED)
        ids[text], vocabulary.tokens[index], vocabulary.added[index] = index, token, flags
