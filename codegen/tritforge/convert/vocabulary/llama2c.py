"""Reads llama2.c's tokenizer.bin: the longest token's length, then each token's score, length and bytes."""

import struct
from collections.abc import Iterator
from pathlib import Path

from tritforge.convert.vocabulary.records import BYTE_TOKEN, SPACE_MARK, Token, TokenType, Vocabulary, damaged
from tritforge.convert.vocabulary.sentencepiece import MAX_MODEL_BYTES, from_pieces
from tritforge.errors import ModelError
from tritforge.formats.jsonfile import read_bytes

_ENTRY = struct.Struct("<fI")
_BOS, _EOS = 1, 2
# The file has no types. llama2.c fixes these three, which it stores with line feeds around them.
_RESERVED = (
    Token("<unk>", TokenType.UNKNOWN),
    Token("<s>", TokenType.CONTROL),
    Token("</s>", TokenType.CONTROL),
)


def read_llama2c_vocabulary(tokenizer_bin: Path, embedding_rows: int) -> Vocabulary:
    pieces = list(_entries(tokenizer_bin))
    # llama2.c would read the first rows of a larger file, and print nonsense with them.
    if len(pieces) != embedding_rows:
        raise ModelError(
            f"{tokenizer_bin} has {len(pieces)} tokens but the model has {embedding_rows}",
            remedy="use the tokenizer that the model was trained with",
        )
    if len(pieces) < len(_RESERVED):
        raise damaged(tokenizer_bin, "it lacks the unknown, BOS and EOS tokens")
    pieces[: len(_RESERVED)] = _RESERVED
    # Early exports stored each byte token as the character of that number.
    for byte, piece in enumerate(pieces[3:259] if len(pieces) > 3 and pieces[3].text == "\0" else ()):
        pieces[3 + byte] = Token(f"<0x{byte:02X}>", TokenType.BYTE, piece.score)

    vocabulary = from_pieces(tokenizer_bin, embedding_rows, pieces, "always")
    vocabulary.bos, vocabulary.eos, vocabulary.add_bos = _BOS, _EOS, True
    vocabulary.stops = [_EOS, _BOS]  # its training text separates stories with BOS alone
    vocabulary.validate()
    return vocabulary


def _entries(path: Path) -> Iterator[Token]:
    data = read_bytes(path, MAX_MODEL_BYTES)
    at = 4
    while at < len(data):
        start = at + _ENTRY.size
        score, length = _ENTRY.unpack_from(data, at) if start <= len(data) else (0.0, 0)
        if not length or start + length > len(data):
            raise damaged(path, f"the token at byte {at} is empty or cut short")
        try:
            text = data[start : start + length].decode().replace(" ", SPACE_MARK)
        except UnicodeDecodeError as error:
            raise damaged(path, f"the token at byte {at} is not UTF-8") from error
        yield Token(text, TokenType.BYTE if BYTE_TOKEN.fullmatch(text) else TokenType.NORMAL, score)
        at = start + length
