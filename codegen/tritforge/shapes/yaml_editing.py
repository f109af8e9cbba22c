"""Changing one list in YAML text. All else stays as it was typed, and so do the comments in the list."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import yaml

from tritforge.shapes.yaml_fields import Loader

Row = Mapping[str, object]


@dataclass
class Span:
    """Where a value stands in the text. An alias is a value of its own, with nothing in it."""

    start: int
    end: int
    scalar: str | None = None
    block: bool = False
    parts: list["Span"] = field(default_factory=list)  # a list's items, or keys and values in turn

    def entry(self, key: str) -> "tuple[Span, Span] | None":
        pairs = zip(self.parts[::2], self.parts[1::2], strict=False)
        return next((pair for pair in pairs if pair[0].scalar == key), None)


def _on_one_line(row: Row) -> str:
    return yaml.safe_dump(row, default_flow_style=True, sort_keys=False, width=1000).strip()


class Editor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._newline = next(iter(re.findall(r"\r\n|\r|\n", text)), "\n")
        self._edits: list[tuple[int, int, str]] = []
        self._bare = list(text)  # with scalars blotted out, so that any # begins a comment
        opened = [Span(0, 0)]
        for event in yaml.parse(text, Loader):
            assert event.start_mark and event.end_mark
            start, end = event.start_mark.index, event.end_mark.index
            if isinstance(event, yaml.CollectionEndEvent):
                closed = opened.pop()
                closed.end = closed.parts[-1].end if closed.block else end
            elif isinstance(event, yaml.NodeEvent):
                span = Span(start, start + len(text[start:end].rstrip()))
                opened[-1].parts.append(span)
                if isinstance(event, yaml.CollectionStartEvent):
                    span.block = not event.flow_style
                    opened.append(span)
                elif isinstance(event, yaml.ScalarEvent):
                    span.scalar, self._bare[start:end] = event.value, "x" * (end - start)
        self.root = opened[0].parts[0]

    def replace_items(
        self, name: Span, items: Span, after: Sequence[Sequence[Row]], gone: Collection[int]
    ) -> None:
        """In a list with a dash for each item. `after[i]` are the new rows that follow the first i items."""
        position = self._line_end(name.end)
        for index, item in enumerate(items.parts):
            dash = re.compile(r"(?:\r\n|\r|\n)( *)-").search(self._text, position)
            if not dash:  # after an explicit `?` key; the caller finds the list unchanged
                return
            if index == 0:
                self._replace(position, position, self._items(dash[1], after[0]))
            position = self._line_end(item.end)
            if index in gone:
                self._replace(
                    dash.start(), position, self._lines(dash[1], self._comments(dash.start(), position))
                )
            self._replace(position, position, self._items(dash[1], after[index + 1]))

    def set_list(self, mapping: Span, key: str, rows: Sequence[Row]) -> None:
        """Write the whole list, in place of whatever `key` holds or else as the mapping's last key."""
        entry, indent = mapping.entry(key), self._indent(mapping.parts[0].start)
        end = (entry[1] if entry else mapping.parts[-1]).end
        if mapping.block:
            end = self._line_end(end)
            head = ":" if entry else self._lines(indent, [f"{key}:"])
            body = self._items(indent + "  ", rows)
        else:
            head = ": [" if entry else f", {key}: ["
            body = self._lines(indent + "  ", [*(f"{_on_one_line(row)}," for row in rows), "]"])
        start = entry[0].end if entry else end
        self._replace(start, end, head + self._lines(indent + "  ", self._comments(start, end)) + body)

    def result(self) -> str:
        text = self._text
        for start, end, new in reversed(self._edits):
            text = text[:start] + new + text[end:]
        return text

    def _replace(self, start: int, end: int, new: str) -> None:
        """In the text's order. A line goes with the break before it, since the last may have none after."""
        self._edits.append((start, end, new))

    def _items(self, indent: str, rows: Sequence[Row]) -> str:
        return self._lines(indent, [f"- {_on_one_line(row)}" for row in rows])

    def _lines(self, indent: str, lines: Sequence[str]) -> str:
        return "".join(self._newline + indent + line for line in lines)

    def _comments(self, start: int, end: int) -> list[str]:
        return re.findall(r"#[^\r\n]*", "".join(self._bare[start:end]))

    def _line_end(self, position: int) -> int:
        found = re.compile(r"[\r\n]").search(self._text, position)
        return found.start() if found else len(self._text)

    def _indent(self, position: int) -> str:
        return " " * (position - max(self._text.rfind(mark, 0, position) for mark in "\r\n") - 1)
