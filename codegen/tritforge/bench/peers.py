"""Other people's llama-bench, as the user names them: NAME=COMMAND."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tritforge.bench.subjects import QUANTS, STOCK_TYPE
from tritforge.shapes.tiles import LAYOUTS

_PLACEHOLDER = re.compile(r"\{(" + "|".join([*QUANTS, "name"]) + r")\}")
MODEL_FLAGS = {"-m", "--model"}


@dataclass(frozen=True)
class Peer:
    name: str
    words: tuple[str, ...]  # as given; never shown to a shell

    @classmethod
    def parse(cls, text: str) -> "Peer":
        """Raises ValueError."""
        name, _, command = text.partition("=")
        words = tuple(shlex.split(command))
        if not words or not re.fullmatch(r"\w[\w.+-]*", name):
            raise ValueError(f"expected NAME=COMMAND, such as stock=/opt/llama-bench, found {text!r}")
        if name in (*LAYOUTS, STOCK_TYPE):
            raise ValueError(f"{name} is one of our own contestants; give the peer another name")
        return cls(name, words)

    @property
    def names_a_file(self) -> bool:
        return bool(MODEL_FLAGS & set(self.words))

    def on(self, quant: str) -> "Peer":
        """With our file of this type, unless it names another."""
        return self if self.names_a_file else Peer(self.name, (*self.words, "-m", f"{{{quant}}}"))

    @property
    def placeholders(self) -> set[str]:
        return {found for word in self.words for found in _PLACEHOLDER.findall(word)}

    def command(self, model_name: str, files: Mapping[str, Path]) -> list[str]:
        values = {"name": model_name, **{quant: str(file) for quant, file in files.items()}}
        return [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in self.words]
