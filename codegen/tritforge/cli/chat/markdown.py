"""Markdown that arrives in pieces. Finished blocks are printed once, and only the last is redrawn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment, SegmentLines

from tritforge.cli.streams import harmless

# As HTML, a model's <tags> would vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _Harmless(Markdown):
    """Parsing can make control characters of plain ones, as of %1B in a link."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for part in super().__rich_console__(console, options):
            for segment in [part] if isinstance(part, Segment) else console.render(part, options):
                yield Segment(harmless(segment.text), segment.style)


def _rendered(text: str) -> Markdown:
    markdown = _Harmless("", hyperlinks=False)
    markdown.parsed = _PARSER.parse(text)
    for token in (child for block in markdown.parsed for child in block.children or ()):
        if token.type == "softbreak":  # or a poem would be one line
            token.type = "hardbreak"
    return markdown


class _LastBlock:
    def __init__(self) -> None:
        self.text = ""

    def take_finished(self) -> str:
        """Judged by whole lines, since half of one can look like the start of another block."""
        lines = self.text.split("\n")
        blocks = _PARSER.parse("\n".join(lines[:-1]))
        start = max((block.map[0] for block in blocks if block.level == 0 and block.map), default=0)
        self.text = "\n".join(lines[start:])
        return "\n".join(lines[:start])

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Only its end, since what has left the screen cannot be redrawn."""
        lines = console.render_lines(_rendered(self.text), options.reset_height(), pad=False)
        yield SegmentLines(lines[-max(1, console.height - 2) :], new_lines=True)


@contextmanager
def streamed_markdown(console: Console) -> Iterator[Callable[[str], None]]:
    last = _LastBlock()

    def add(text: str) -> None:
        last.text += harmless(text)
        if "\n" in text and (finished := last.take_finished()).strip():
            console.print(_rendered(finished))
            console.print()

    try:
        with Live(last, console=console, transient=True, refresh_per_second=8):
            yield add
    finally:
        console.print(_rendered(last.text))
