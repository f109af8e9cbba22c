"""How a model is run: what the user asked for, and the plan that was made of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tritforge.formats.gguf_header import Header
from tritforge.host.network import Address
from tritforge.host.threads import Threads
from tritforge.runtime.encoder import Encoder, has_own_encoder, picture_cap
from tritforge.runtime.gpu import Gpu
from tritforge.runtime.sampling import Sampling, SamplingDefaults
from tritforge.runtime.sizing import Job
from tritforge.runtime.traits import trained_tokens

NO_LIMIT = -1
"""As a number of tokens in an answer."""

CLOSING_WORDS = "I have no time left to think so I will answer now"  # a mark could be a stop text
"""They end reasoning that the engine closes, which tells both the model and the client.

A full stop would merge with the line end after it into another token, when the next turn sends them back.
"""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """None leaves a choice to the model and the machine."""

    quant: str | None = None
    kernel: str | None = None
    adapters: Sequence[Path] = ()
    threads: int | None = None
    prompt_threads: int | None = None
    workers: Sequence[Address] = ()
    gpu: bool = False
    context: int | None = None  # of each conversation; 0 is the trained length
    job: Job = field(default_factory=Job)  # which the context fits, if none is given
    cache_type: str | None = None
    past_training: bool = False  # a longer context than that is given, and not cut
    parallel: int | None = 1
    sampling: Sampling = field(default_factory=Sampling)
    think: bool | None = None
    effort: str | None = None
    think_budget: int | None = None  # in tokens
    system: str | None = None  # for chats that bring none
    max_tokens: int | None = None
    usual_max_tokens: int = NO_LIMIT  # unless the model thinks
    chats: bool = True  # or its template need not be sound
    served: bool = False  # to other programs, so llama.cpp's variables for a server apply
    verbose: bool = False
    extra: Sequence[str] = ()  # for llama-server, as they are


@dataclass(frozen=True, kw_only=True)
class Run:
    model: Header
    name: str  # that clients see
    kernel: str | None = None  # in place of the one that the file names
    adapters: Sequence[Path] = ()  # GGUF files
    encoder: Encoder | None = None  # unless `extra` gives llama.cpp one
    threads: Threads
    workers: Sequence[Address] = ()
    worker_key: str = field(default="", repr=False)
    gpu: Gpu | None = None
    context: int  # of each conversation
    past_training: bool = False
    parallel: int = 1
    checkpoints: int | None = None  # of each conversation; None leaves them to llama.cpp
    cache_type: str | None = None  # None leaves it to llama.cpp, whose default is F16
    prefixes: Path | None = None  # the model's folder in the prefix store; None does without the store
    sampling: SamplingDefaults = field(default_factory=SamplingDefaults)
    think: bool = True
    effort: str | None = None
    think_budget: int = NO_LIMIT
    system: str | None = None
    max_tokens: int = NO_LIMIT
    chats: bool = True
    served: bool = False
    chat_page: bool = False
    verbose: bool = False
    extra: Sequence[str] = ()

    @property
    def room(self) -> int:
        """The tokens that a conversation can hold, as llama.cpp rounds them."""
        rounded = self.context + -self.context % 256
        return rounded if self.past_training else min(rounded, trained_tokens(self.model))

    @property
    def picture_tokens(self) -> int:
        """The most that a picture takes, or 0 if the model does not see."""
        return picture_cap(self.extra) if self.encoder or has_own_encoder(self.extra) else 0

    @property
    def default_sampling(self) -> Sampling:
        return self.sampling.resolve(Sampling(), think=self.think)
