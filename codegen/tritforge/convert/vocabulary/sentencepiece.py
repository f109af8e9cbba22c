"""Reads SentencePiece's tokenizer.model. Field numbers and defaults follow sentencepiece_model.proto."""

import math
import struct
from pathlib import Path
from typing import Literal

from tritforge.convert.vocabulary.protobuf import fields
from tritforge.convert.vocabulary.records import (
    BYTE_TOKEN,
    SPACE_MARK,
    Added,
    Stage,
    Token,
    TokenType,
    Vocabulary,
    damaged,
    unsupported,
)
from tritforge.formats.jsonfile import read_bytes

MAX_MODEL_BYTES = 32 << 20  # the largest published one is under 5 MB

_PIECE, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _TYPE = 1, 2, 3
_MODEL_TYPE, _SPACE_AS_SUFFIX, _BOS_ID, _EOS_ID = 3, 24, 41, 42
_CHARACTER_MAP, _DUMMY_PREFIX, _SQUEEZE_SPACES, _ESCAPE_SPACES = 2, 3, 4, 5
_MODEL_TYPES = {1: "Unigram", 2: "BPE", 3: "Word", 4: "Char"}

Message = dict[int, int | bytes]


def read_sentencepiece(path: Path, rows: int, prefix: Literal["always", "first", "never"]) -> Vocabulary:
    """`prefix` says which stretches of text between added tokens get the model's leading space."""
    pieces, trainer, normalizer = _parse(path)
    kind = next((name for number, name in _MODEL_TYPES.items() if trainer.get(_MODEL_TYPE, 1) == number), "")
    for feature, present in {
        f"the SentencePiece model type {kind!r}": kind != "BPE",
        "SentencePiece normalization rules (precompiled_charsmap)": normalizer.get(_CHARACTER_MAP),
        "treat_whitespace_as_suffix": trainer.get(_SPACE_AS_SUFFIX),
        "escape_whitespaces = false": not normalizer.get(_ESCAPE_SPACES, 1),
        "pieces marked UNUSED": any(piece.type is TokenType.UNUSED for piece in pieces),
    }.items():
        if present:
            raise unsupported(path, feature)

    vocabulary = from_pieces(path, rows, pieces, prefix if normalizer.get(_DUMMY_PREFIX, 1) else "never")
    if normalizer.get(_SQUEEZE_SPACES, 1):
        vocabulary.pre_tokenizers.insert(0, Stage("replace", rf"\A +|[ {SPACE_MARK}]+\z|(?<= ) +"))
    # A disabled id is -1, which reads as a huge number.
    bos, eos = trainer.get(_BOS_ID, 1), trainer.get(_EOS_ID, 2)
    vocabulary.bos, vocabulary.eos = (
        at if isinstance(at, int) and at < len(pieces) else None for at in (bos, eos)
    )
    return vocabulary


def from_pieces(path: Path, rows: int, pieces: list[Token], prefix: str) -> Vocabulary:
    """A vocabulary that merges by score and falls back on bytes, if it has them."""
    vocabulary = Vocabulary(path, rows, dict(enumerate(pieces)), options={"rank_by_score", "fuse_unknown"})
    vocabulary.pre_tokenizers = [Stage("replace", " ", SPACE_MARK)]
    if prefix != "never":
        vocabulary.pre_tokenizers.append(Stage("prepend", SPACE_MARK, prefix))
    for index, (text, kind, score) in enumerate(pieces):
        if not math.isfinite(score) or (kind is TokenType.BYTE and not BYTE_TOKEN.fullmatch(text)):
            raise damaged(path, f"piece {index} has an impossible score or type")
        if kind is TokenType.BYTE:
            vocabulary.options.add("byte_fallback")
        elif kind is TokenType.USER_DEFINED:
            vocabulary.added[index] = Added(0)
        elif kind is not TokenType.NORMAL:
            vocabulary.added[index] = Added.SPECIAL | Added.OUTSIDE_MODEL
        if kind is TokenType.UNKNOWN:
            vocabulary.unknown = index
            vocabulary.options.add("emit_unknown")
    return vocabulary


def _parse(path: Path) -> tuple[list[Token], Message, Message]:
    pieces: list[Token] = []
    specs: dict[int, Message] = {}
    try:
        for number, value in fields(read_bytes(path, MAX_MODEL_BYTES)):
            if number == _PIECE and isinstance(value, bytes):
                pieces.append(_piece(dict(fields(value))))
            elif number in (_TRAINER, _NORMALIZER) and isinstance(value, bytes):
                specs.setdefault(number, {}).update(fields(value))
        # They come last, so a file that was cut between two pieces lacks them.
        if len(specs) < 2:
            raise ValueError("its settings are missing")
    except ValueError as error:
        raise damaged(path, f"it is not a whole SentencePiece model ({error})") from error
    return pieces, specs[_TRAINER], specs[_NORMALIZER]


def _piece(message: Message) -> Token:
    match message.get(_TEXT), message.get(_SCORE, bytes(4)), message.get(_TYPE, 1):
        case bytes(text), bytes(score), int(kind) if len(score) == 4:
            return Token(text.decode(), TokenType(kind), struct.unpack("<f", score)[0])
    raise ValueError("a piece is malformed")
