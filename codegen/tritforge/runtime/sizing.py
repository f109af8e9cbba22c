"""How much context a run gets, and how many conversations a server holds, where the user does not say."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tritforge.formats.gguf_header import Header
from tritforge.host.cpu import available_memory
from tritforge.runtime.footprint import BUFFERS, cache_of, weight_bytes
from tritforge.runtime.traits import DEFAULT_CONTEXT, trained_tokens
from tritforge.shapes.settings import ModelSettings

DEFAULT_CONVERSATIONS = 4
THINKING_TOKENS = 16384
"""What a model that thinks may need for one answer."""

# The server saves a few near the end of each prompt, and the next turn needs only the last of them.
_CHECKPOINTS, _FEWEST_CHECKPOINTS = 4, 2
# Of the memory that the weights leave: a whole answer is worth more than another conversation.
_SHARE_FOR_CONTEXT, _SHARE_FOR_CONVERSATIONS = 0.8, 0.5
_STEP = 1024


@dataclass(frozen=True)
class Sizes:
    context: int  # of each conversation
    conversations: int
    checkpoints: int | None = None  # of each; None leaves them to llama.cpp
    cramped: bool = False  # the memory allows less context than the model should have

    def cuts_off_thinking(self, settings: ModelSettings) -> bool:
        return self.cramped and settings.thinks and self.context < THINKING_TOKENS


def run_sizes(
    header: Header, settings: ModelSettings, context: int | None = None, on_workers: bool = False
) -> Sizes:
    """A `context` of 0 is the trained length."""
    return _sizes(header, settings, context, 1, (_FEWEST_CHECKPOINTS,), on_workers)


def server_sizes(
    header: Header,
    settings: ModelSettings,
    context: int | None = None,
    conversations: int | None = None,
    on_workers: bool = False,
) -> Sizes:
    """Speculation keeps one more checkpoint, to go back to after a wrong draft."""
    return _sizes(
        header, settings, context, conversations, (_CHECKPOINTS, _FEWEST_CHECKPOINTS), on_workers, spare=1
    )


def models_that_fit(models: Sequence[tuple[Header, int]]) -> int:
    """How many may be loaded at once, whichever they are. Each comes with the tokens of all its contexts."""
    needs = [weight_bytes(header) + BUFFERS + cache_of(header).nbytes(tokens) for header, tokens in models]
    room = available_memory() * _SHARE_FOR_CONTEXT
    return max(1, sum(total <= room for total in accumulate(sorted(needs, reverse=True))))


def _sizes(
    header: Header,
    settings: ModelSettings,
    context: int | None,
    conversations: int | None,
    checkpoints: tuple[int, ...],
    on_workers: bool,
    spare: int = 0,
) -> Sizes:
    trained = trained_tokens(header)
    wanted = min(settings.context, trained) if settings.context else None
    least = min(DEFAULT_CONTEXT, trained)
    tokens = (wanted or least) if context is None else context or trained
    if wanted is None:
        return Sizes(tokens, conversations or DEFAULT_CONVERSATIONS)
    if on_workers:  # whose memory is unknown, and is what the user is short of
        return Sizes(tokens, conversations or 1, checkpoints[-1])

    cache, room = cache_of(header), available_memory() - weight_bytes(header) - BUFFERS

    def needs(tokens: int, count: int, saved: int) -> int:
        return count * (cache.nbytes(tokens) + (saved + spare) * cache.checkpoint_bytes)

    for count in [conversations] if conversations else range(DEFAULT_CONVERSATIONS, 0, -1):
        if needs(tokens, count, checkpoints[0]) <= room * _SHARE_FOR_CONVERSATIONS:
            return Sizes(tokens, count, checkpoints[0])
    count, saved = conversations or 1, checkpoints[-1]
    while context is None and tokens > least and needs(tokens, count, saved) > room * _SHARE_FOR_CONTEXT:
        tokens = max(least, tokens - _STEP)
    return Sizes(tokens, count, saved, cramped=context is None and tokens < wanted)
