"""Other people's llama-bench, as the user names them: NAME=COMMAND."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tritforge.bench.subjects import BASELINE, QUANTS

_PLACEHOLDER = re.compile(r"\{(" + "|".join([*QUANTS, "name"]) + r")\}")
_MODEL_FLAGS = {"-m", "--model"}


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
        if name in QUANTS:
            raise ValueError(f"{name} is one of our own contestants; give the peer another name")
        return cls(name, words)

    @property
    def _template(self) -> tuple[str, ...]:
        return self.words if _MODEL_FLAGS & set(self.words) else (*self.words, "-m", f"{{{BASELINE}}}")

    @property
    def placeholders(self) -> set[str]:
        return {found for word in self._template for found in _PLACEHOLDER.findall(word)}

    def command(self, model_name: str, files: Mapping[str, Path]) -> list[str]:
        values = {"name": model_name, **{quant: str(file) for quant, file in files.items()}}
        return [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in self._template]
