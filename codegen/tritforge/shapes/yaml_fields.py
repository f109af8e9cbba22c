"""Checked values out of YAML, with errors that give file, line, key and what was expected."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import yaml

from tritforge.errors import ShapeError

MOST_BYTES = 1 << 20
MOST_DEPTH = 16
MOST_VALUES = 100_000  # counted with every alias written out

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Field:
    """A YAML value that knows where it stands."""

    path: Path
    key: str
    node: yaml.Node

    @property
    def place(self) -> str:
        return f"{self.path}:{self.node.start_mark.line + 1}"

    def fail(self, problem: str, remedy: str = "correct that value") -> NoReturn:
        raise ShapeError(f"{self.place}: {self.key}: {problem}", remedy=remedy)

    def expected(self, what: str) -> NoReturn:
        if isinstance(self.node, yaml.ScalarNode):
            quoted = " in quotes" if self.node.style in ("'", '"') else ""
            found = f"{self.node.value[:60]!r}{quoted}" if self.node.value else "nothing"
        else:
            found = (
                f"a list of {len(self.node.value)}"
                if isinstance(self.node, yaml.SequenceNode)
                else "a mapping"
            )
        self.fail(f"expected {what}, found {found}")

    def _scalar(self, *tags: str) -> str:
        wanted = isinstance(self.node, yaml.ScalarNode) and self.node.tag.rpartition(":")[2] in tags
        return str(self.node.value) if wanted else ""

    def number(self, most: int, step: int = 1) -> int:
        # YAML would also read 010 as eight and 1:30 as ninety.
        text = self._scalar("int").replace("_", "")
        if not re.fullmatch(r"[1-9][0-9]{0,17}", text) or int(text) > most or int(text) % step:
            self.expected(
                f"{'a whole number' if step == 1 else f'a multiple of {step}'} from {step} to {most}"
            )
        return int(text)

    def real(self, least: float, most: float, *, whole: bool = False) -> float:
        # YAML takes 1e-2 and -.5 for text.
        text = "" if getattr(self.node, "style", None) else self._scalar("int", "float", "str")
        pattern = r"0|[1-9][0-9]*" if whole else r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
        if not (re.fullmatch(pattern, text) and least <= float(text) <= most):
            self.expected(f"a {'whole number' if whole else 'number'} from {least} to {most}")
        return int(text) if whole else float(text)

    def flag(self) -> bool:
        if not self._scalar("bool"):
            self.expected("true or false")
        return self._scalar("bool").lower() in ("true", "yes", "on")

    def text(self, pattern: str, what: str) -> str:
        text = self._scalar("str", "int", "float")
        if not re.fullmatch(pattern, text):
            self.expected(what)
        return text

    def one_of(self, choices: Collection[object]) -> str:
        words = [str(choice) for choice in choices]
        return self.text("|".join(map(re.escape, words)), f"one of {', '.join(words)}")

    def items(self, what: str, length: int | None = None) -> list["Field"]:
        if not isinstance(self.node, yaml.SequenceNode) or length not in (None, len(self.node.value)):
            self.expected(what)
        return [Field(self.path, self.key, node) for node in self.node.value]

    def mapping(self, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, "Field"]:
        keys = ", ".join(required) or f"any of {', '.join(optional)}"
        fields = self._entries([*required, *optional], f"a mapping with {keys}")
        for key in required:
            if key not in fields:
                Field(self.path, key, self.node).fail("missing", f"give all of {', '.join(required)}")
        # An optional key that is left empty, or null as in config.json, is not given.
        return {
            key: field
            for key, field in fields.items()
            if key in required or not field.node.tag.endswith(":null")
        }

    def _entries(self, known: list[str], what: str) -> dict[str, "Field"]:
        if not isinstance(self.node, yaml.MappingNode):
            self.expected(what)
        merged: dict[str, Field] = {}
        own: dict[str, Field] = {}
        for name, value in self.node.value:
            key = name.value if isinstance(name, yaml.ScalarNode) else "?"
            where = Field(self.path, key if re.fullmatch(r"[\w<-]{1,60}", key) else repr(key[:60]), name)
            if key == "<<":
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = Field(self.path, key, base)._entries(known, what) | merged
            elif key not in known:
                near = difflib.get_close_matches(key[:60], known, 1, 0.8)
                where.fail(
                    "unknown key", f"remove it, or write {near[0] if near else 'one of ' + ', '.join(known)}"
                )
            elif key in own:
                where.fail(f"given twice, here and at {own[key].place}", "remove one of them")
            else:
                own[key] = Field(self.path, key, value)
        return merged | own


def read_document(path: Path) -> Field:
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ShapeError(f"{path}: expected at most {MOST_BYTES} bytes", remedy="split the file")
    try:
        _check_extent(path, data)
        node = yaml.compose(data, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
        raise ShapeError(
            f"{path}:{line}: not valid YAML: {error.problem}{begun}", remedy="correct that line"
        ) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise ShapeError(f"{path}:{line}: {error.reason}", remedy="save the file as UTF-8 text") from None
    if node is None:
        raise ShapeError(
            f"{path}:1: family: the file is empty", remedy="give a family and its models, or remove the file"
        )
    return Field(path, "top level", node)


def _check_extent(path: Path, data: bytes) -> None:
    """Refuse deep nesting and alias bombs before anything recurses into them."""
    count = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(data, Loader):
        problem = None
        if isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 0)
            if any(anchor == event.anchor for anchor, _ in opened):
                problem = f"the alias *{event.anchor} stands inside its own anchor"
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1
            count += 1
        if len(opened) > MOST_DEPTH:
            problem = f"expected at most {MOST_DEPTH} levels of nesting"
        if count > MOST_VALUES:
            problem = f"expected at most {MOST_VALUES} values, with aliases written out"
        if problem:
            raise ShapeError(
                f"{path}:{event.start_mark.line + 1 if event.start_mark else 1}: {problem}",
                remedy="simplify the file, or split it",
            )
