"""What llama.cpp's programs have in common: how a model is run."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tritforge.formats.gguf_header import Header
from tritforge.host.network import Address
from tritforge.runtime.families import sampling_arguments, trained_tokens
from tritforge.runtime.gpu import Gpu


def value_of(names: Sequence[str], words: Sequence[str]) -> str | None:
    """The last value that is given to a flag, which is the one that llama.cpp uses."""
    given = [value for flag, value in pairwise(words) if flag.replace("_", "-") in names]
    return given[-1] if given else None


@dataclass(frozen=True)
class Inference:
    model: Header
    threads: int
    temperature: float | None  # None is the model's own
    context: int  # of each conversation
    kernel: str | None = None  # in place of the one that the file names
    workers: Sequence[Address] = ()
    verbose: bool = False
    extra: Sequence[str] = ()
    thinking: bool = True  # unless `extra` switches it off
    prompt_threads: int | None = None  # where they differ from `threads`
    adapters: Sequence[Path] = ()
    gpu: Gpu | None = None
    name: str | None = None  # that clients see

    @property
    def trained_tokens(self) -> int:
        return trained_tokens(self.model)

    @property
    def room(self) -> int:
        """The tokens that a conversation can hold, as llama.cpp rounds them."""
        given = value_of(("-c", "--ctx-size"), self.extra) or ""
        tokens = (int(given) or self.trained_tokens) if given.isdecimal() else self.context
        return tokens + -tokens % 256

    @property
    def environment(self) -> dict[str, str]:
        return self.gpu.environment if self.gpu else {}

    def arguments(self, conversations: int = 1) -> list[str]:
        """All but `extra`, which goes last so that it overrules."""
        words = ["-m", str(self.model.path), "-t", str(self.threads)]
        if self.prompt_threads:
            words += ["-tb", str(self.prompt_threads)]
        words += sampling_arguments(self.model, self.temperature, self.thinking)
        words += ["-c", str(self.context * conversations)]
        # Backslashes in the user's text stay text. -fit loads the model twice, to plan for GPUs.
        words += ["--no-escape", "-fit", "on" if self.gpu else "off", "--log-colors", "off"]
        if self.gpu:  # or llama.cpp would keep the other layers from our kernels
            words += ["--no-host", "--no-op-offload"]
        if self.adapters:  # a line of CSV
            words += ["--lora", ",".join('"' + str(file).replace('"', '""') + '"' for file in self.adapters)]
        if self.kernel:
            words += ["--override-kv", f"tritforge.kernel=str:{self.kernel}"]
        if self.workers:
            words += ["--rpc", ",".join(map(str, self.workers)), "-ngl", "all"]
        if self.verbose:
            words += ["-lv", "4"]
        return words
