"""What llama.cpp's programs have in common: how a model is run."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritforge.formats.gguf_header import Header
from tritforge.host.network import Address
from tritforge.runtime.families import sampling_arguments, trained_tokens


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

    @property
    def trained_tokens(self) -> int:
        return trained_tokens(self.model)

    def arguments(self, conversations: int = 1) -> list[str]:
        """All but `extra`, which goes last so that it overrules."""
        words = ["-m", str(self.model.path), "-t", str(self.threads)]
        if self.prompt_threads:
            words += ["-tb", str(self.prompt_threads)]
        words += sampling_arguments(self.model, self.temperature, self.thinking)
        words += ["-c", str(self.context * conversations)]
        # Backslashes in the user's text stay text. -fit would load the model twice, to plan for GPUs.
        words += ["--no-escape", "-fit", "off", "--log-colors", "off"]
        if self.kernel:
            words += ["--override-kv", f"tritforge.kernel=str:{self.kernel}"]
        if self.workers:
            words += ["--rpc", ",".join(map(str, self.workers)), "-ngl", "all"]
        if self.verbose:
            words += ["-lv", "4"]
        return words
