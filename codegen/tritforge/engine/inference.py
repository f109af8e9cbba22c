"""What llama-completion and llama-server have in common: how a model is run."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritforge.gguf_header import Header
from tritforge.network import Address

DEFAULT_CONTEXT = 2048


@dataclass(frozen=True)
class Inference:
    model: Header
    threads: int
    temperature: float
    context: int | None = None  # 0 is the trained length
    kernel: str | None = None  # in place of the one that the file names
    workers: Sequence[Address] = ()
    verbose: bool = False
    extra: Sequence[str] = ()

    @property
    def context_tokens(self) -> int:
        trained = self.model.metadata.get(f"{self.model.architecture}.context_length")
        if not isinstance(trained, int):
            trained = DEFAULT_CONTEXT
        return min(DEFAULT_CONTEXT, trained) if self.context is None else self.context or trained

    def arguments(self, conversations: int = 1) -> list[str]:
        """All but `extra`, which goes last so that it overrules."""
        words = ["-m", str(self.model.path), "-t", str(self.threads), "--temp", str(self.temperature)]
        words += ["-c", str(self.context_tokens * conversations)]
        # Backslashes in the user's text stay text. -fit would load the model twice, to plan for GPUs.
        words += ["--no-escape", "-fit", "off", "--log-colors", "off"]
        if self.kernel:
            words += ["--override-kv", f"tritforge.kernel=str:{self.kernel}"]
        if self.workers:
            words += ["--rpc", ",".join(map(str, self.workers)), "-ngl", "all"]
        if self.verbose:
            words += ["-lv", "4"]
        return words
