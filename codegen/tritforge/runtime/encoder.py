"""A model's encoder of pictures. The engine opens its file when the first picture comes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tritforge.runtime.engine_flags import spelled, value_of

PICTURE_TOKENS = 1024
ENCODER_BUFFERS = 300_000_000  # for a picture of that size

_MOST_PICTURE_TOKENS = 16384  # the engine takes no more pixels
_OWN_FLAGS = ("-mm", "--mmproj", "-mmu", "--mmproj-url")
_OWN_VARIABLES = ("LLAMA_ARG_MMPROJ", "LLAMA_ARG_MMPROJ_URL")


class Encoder(NamedTuple):
    path: Path  # it need not exist yet
    repo: str | None = None  # from which it is downloaded
    nbytes: int = 0  # 0 is unknown


def has_own_encoder(engine_flags: Sequence[str]) -> bool:
    """Whether the user gives llama.cpp one, which it loads with the model."""
    return value_of(_OWN_FLAGS, engine_flags) is not None or any(map(os.environ.get, _OWN_VARIABLES))


def wants_our_encoder(engine_flags: Sequence[str]) -> bool:
    return not has_own_encoder(engine_flags) and "--no-mmproj" not in map(spelled, engine_flags)


def picture_cap(engine_flags: Sequence[str]) -> int:
    """In tokens. llama.cpp reports a value that is no number itself."""
    given = value_of(("--image-max-tokens",), engine_flags) or os.environ.get(
        "LLAMA_ARG_IMAGE_MAX_TOKENS", ""
    )
    return min(int(given[:9]) if given.isdecimal() else 0, _MOST_PICTURE_TOKENS) or PICTURE_TOKENS
