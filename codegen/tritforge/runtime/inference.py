"""What llama-completion and llama-server have in common: how a model is run."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritforge.formats.gguf_header import Header
from tritforge.host.network import Address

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
    def trained_tokens(self) -> int:
        trained = self.model.metadata.get(f"{self.model.architecture}.context_length")
        return trained if isinstance(trained, int) else DEFAULT_CONTEXT

    @property
    def context_tokens(self) -> int:
        if self.context is None:
            return min(DEFAULT_CONTEXT, self.trained_tokens)
        return self.context or self.trained_tokens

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
