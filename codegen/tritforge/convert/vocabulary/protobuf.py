"""Just enough of the protocol-buffer wire format to read a SentencePiece model."""

from collections.abc import Iterator

_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Each field's number, with a varint's value or any other field's bytes. Raises ValueError."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if number == 0 or wire_type not in (_VARINT, _LENGTH_PREFIXED, *_FIXED_SIZES):
            raise ValueError("it is not a protocol buffer")
        value, at = (_FIXED_SIZES[wire_type], at) if wire_type in _FIXED_SIZES else _varint(message, at)
        if wire_type == _VARINT:
            yield number, value
        elif at + value > len(message):
            raise ValueError("it is cut short")
        else:
            yield number, message[at : at + value]
            at += value


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("it is cut short")
