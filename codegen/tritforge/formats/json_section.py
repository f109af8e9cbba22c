"""A JSON object of a model's files, whose values are checked as they are read."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tritforge.errors import ModelError
from tritforge.formats.jsonfile import read_json

T = TypeVar("T", str, int, bool, list[Any], dict[str, Any])

_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def is_storable(text: str) -> bool:
    """GGUF strings are UTF-8, and llama.cpp reads them up to the first NUL."""
    return not _UNSTORABLE.search(text)


@dataclass(frozen=True)
class Section:
    """A null counts as an absent key, as it does in Hugging Face's files."""

    path: Path
    values: dict[str, Any]
    prefix: str = ""

    @classmethod
    def read(cls, path: Path, limit: int) -> "Section":
        return cls(path, read_json(path, limit))

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def unchecked(self, key: str, default: Any = None) -> Any:
        return self.values[key] if self.has(key) else default

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """Without a default the key is required."""
        value = self.unchecked(key, default)
        if type(value) is not kind or (isinstance(value, str) and not is_storable(value)):
            raise self.wrong(key, _KINDS[kind])
        return value

    def size(self, key: str, limit: int, default: int | None = None) -> int:
        value = self.unchecked(key, default)
        if type(value) not in (int, float) or not 1 <= value <= limit or value != int(value):
            raise self.wrong(key, f"a whole number from 1 to {limit}")
        return int(value)

    def positive(self, key: str, default: float | None = None) -> float:
        value = self.unchecked(key, default)
        if type(value) not in (int, float) or not 1e-30 < value < 1e30:
            raise self.wrong(key, "a positive number")
        return float(value)

    def choice(self, key: str, choices: tuple[str, ...], default: str | None = None) -> str:
        value = self.unchecked(key, default)
        if value not in choices:
            raise self.unsupported(key, f"use a checkpoint with {' or '.join(choices)}")
        return str(value)

    def section(self, key: str) -> "Section":
        return Section(self.path, self.get(key, dict, {}), f"{self.prefix}{key}.")

    def sections(self, key: str) -> list["Section"]:
        items = self.get(key, list, [])
        if not all(isinstance(item, dict) for item in items):
            raise self.wrong(key, "a list of objects")
        return [Section(self.path, item, f"{self.prefix}{key}.{at}.") for at, item in enumerate(items)]

    def steps(self, key: str, members: str) -> list["Section"]:
        """The component under `key`, with each Sequence replaced by its `members`."""
        pending, steps = [self.section(key)] if self.has(key) else [], []
        while pending:
            step = pending.pop()
            if step.get("type", str) == "Sequence":
                pending += reversed(step.sections(members))
            else:
                steps.append(step)
        return steps

    def setting(self, key: str) -> str:
        name = ascii(self.prefix + key)[1:-1][:100]
        return f"{name} = {json.dumps(self.values[key])[:80]}" if key in self.values else f"no {name}"

    def wrong(self, key: str, expected: str) -> ModelError:
        return ModelError(
            f"{self.path} has {self.setting(key)}, but it must be {expected}",
            remedy="restore the original file, or export the model again",
        )

    def unsupported(self, key: str, remedy: str = "use a checkpoint without it") -> ModelError:
        return ModelError(
            f"{self.path} sets {self.setting(key)}, which changes what the model computes and is not "
            "implemented",
            remedy=remedy,
        )
