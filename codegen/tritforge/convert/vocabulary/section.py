"""A JSON object whose values are checked as they are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tritforge.convert.vocabulary.records import damaged, is_storable
from tritforge.errors import ModelError

T = TypeVar("T", str, int, bool, list[Any], dict[str, Any])

_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}


@dataclass(frozen=True)
class Section:
    """A null counts as an absent key, as it does in Hugging Face's files."""

    path: Path
    values: dict[str, Any]
    prefix: str = ""

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """Without a default the key is required."""
        value = self.values[key] if self.has(key) else default
        if type(value) is not kind or (isinstance(value, str) and not is_storable(value)):
            raise self.wrong(key, _KINDS[kind])
        return value

    def section(self, key: str) -> "Section":
        return Section(self.path, self.get(key, dict, {}), f"{self.prefix}{key}.")

    def sections(self, key: str) -> list["Section"]:
        items = self.get(key, list, [])
        if not all(isinstance(item, dict) for item in items):
            raise self.wrong(key, "a list of objects")
        return [Section(self.path, item, f"{self.prefix}{key}.{at}.") for at, item in enumerate(items)]

    def steps(self, key: str, members: str) -> list["Section"]:
        """The component under `key`, with each Sequence replaced by its `members`."""
        return self.section(key)._flattened(members) if self.has(key) else []

    def _flattened(self, members: str) -> list["Section"]:
        if self.get("type", str) != "Sequence":
            return [self]
        return [step for member in self.sections(members) for step in member._flattened(members)]

    def wrong(self, key: str, expected: str) -> ModelError:
        return damaged(self.path, f"{(self.prefix + key)[:100]!r} should be {expected}")
