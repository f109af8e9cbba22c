"""Reading a model's JSON and text files, within bounds and as people save them."""

import json
import re
from itertools import accumulate
from pathlib import Path
from typing import Any

from tritforge.errors import ModelError

# Real files nest less than ten deep. Python's parser recurses, so the depth is checked before it runs.
MAX_NESTING = 64

_REMEDY = "download or export the model again"


def read_bytes(path: Path, limit: int) -> bytes:
    """The whole of a regular file of at most `limit` bytes."""
    try:
        # Opening a named pipe would wait for a writer.
        if not path.is_file():
            raise ModelError(f"{path} is missing or is not a file", remedy=f"{_REMEDY}")
        with path.open("rb") as file:
            data = file.read(min(limit, path.stat().st_size) + 1)
    except OSError as error:
        raise ModelError(
            f"{path} cannot be read ({error.strerror})", remedy="check its permissions"
        ) from error
    if len(data) > limit:
        raise ModelError(
            f"{path} is larger than the limit of {limit:,} bytes", remedy="check that it is the right file"
        )
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(
            f"{path} is a Git LFS pointer, not the file itself", remedy="run `git lfs pull` in its folder"
        )
    return data


def read_text(path: Path, limit: int) -> str:
    """UTF-8, or whatever a byte-order mark announces, with every line ending as a line feed."""
    data = read_bytes(path, limit)
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return data.decode(encoding).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text (at byte {error.start})", remedy=f"{_REMEDY}") from error


def read_json(path: Path, limit: int) -> dict[str, Any]:
    """The JSON object in a file of at most `limit` bytes."""
    return parse_json(read_text(path, limit), path)


def parse_json(text: str, path: Path) -> dict[str, Any]:
    """The JSON object in `text`, which came from `path`."""
    if _nests_too_deeply(text):
        raise ModelError(
            f"{path} nests more than {MAX_NESTING} levels deep", remedy="check that it is the right file"
        )
    try:
        value = json.loads(text)
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON ({error})", remedy=f"{_REMEDY}") from error
    if not isinstance(value, dict):
        raise ModelError(f"{path} does not hold a JSON object", remedy="check that it is the right file")
    return value


def _nests_too_deeply(text: str) -> bool:
    # With the escapes gone, quotes alternate, and brackets count only outside a pair.
    marks = re.sub(r'[^"\[\]{}]+', "", text.replace("\\\\", "").replace('\\"', ""))
    brackets = "".join(marks.replace('""', "").split('"')[::2])
    return any(depth > MAX_NESTING for depth in accumulate(1 if mark in "[{" else -1 for mark in brackets))
