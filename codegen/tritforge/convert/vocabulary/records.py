"""What every tokenizer reader gives to the writer."""

from dataclasses import dataclass
from enum import IntEnum


class TokenType(IntEnum):
    """The numbers are shared by GGUF and SentencePiece."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[str]
    types: list[TokenType]
    merges: list[str]
    upstream_pre: str
    bos: int | None
    add_bos: bool
    stops: list[int]
    chat_template: str | None
