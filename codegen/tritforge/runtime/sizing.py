"""How much context a run gets, and how many conversations a server holds, where the user does not say.

A cache takes memory only as it fills, so a generous context costs a short job nothing. It must fit when full.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

from tritforge.formats.gguf_header import Header
from tritforge.host.cpu import available_memory
from tritforge.runtime.cache_types import Q8_0, cache_in, takes_8_bits
from tritforge.runtime.footprint import BUFFERS, Cache, cache_of, weight_bytes
from tritforge.runtime.traits import AGENT_TOKENS, embeds, is_low_bit, pools_in_parts, trained_tokens
from tritforge.shapes.settings import ModelSettings

DEFAULT_CONVERSATIONS = 4
THINKING_TOKENS = 16384
"""What a model that thinks may need for one answer."""

# The server saves a few near the end of each prompt, and the next turn needs only the last of them.
_CHECKPOINTS, _FEWEST_CHECKPOINTS = 4, 2
# Of the memory that the weights leave: a whole answer is worth more than another conversation,
# and that is worth more than context to spare.
_SHARE_FOR_CONTEXT, _SHARE_FOR_CONVERSATIONS, _SHARE_TO_SPARE = 0.8, 0.5, 0.25
_STEP = 1024
_FEWEST_TOKENS = 4096  # also more than a template puts around a question
_LONGEST_BATCH = 4096  # whose buffers grow with its square
USUAL_TOKEN_BYTES = 4


@dataclass(frozen=True, kw_only=True)
class Job:
    """What is known of the work before the model starts. Of a server's or a chat's, that is nothing."""

    input_bytes: int = 0  # no text has more tokens than bytes
    answers_once: bool = False  # to that input
    each_line: bool = False  # it gains more from answering several at once than from a long context


@dataclass(frozen=True)
class Sizes:
    context: int  # of each conversation
    conversations: int
    checkpoints: int  # of each
    cramped: bool = False  # the memory allows less context than the job should have
    overflows: bool = False  # the context that the user gave would not fit the memory when full
    has_8_bits: bool = False  # its cache, by our choice

    def cuts_off_thinking(self, settings: ModelSettings) -> bool:
        return self.cramped and settings.thinks and self.context < THINKING_TOKENS


def run_sizes(header: Header, settings: ModelSettings, kernel: str | None = None) -> Sizes:
    """Those of a chat."""
    return sizes_for(header, settings, Job(), conversations=1, kernel=kernel)


def sizes_for(
    header: Header,
    settings: ModelSettings,
    job: Job,
    *,
    answer_tokens: int = -1,
    context: int | None = None,
    conversations: int | None = None,
    served: bool = False,
    elsewhere: bool = False,
    kernel: str | None = None,
    cache_type: str | None = None,
    reserved_bytes: int = 0,
) -> Sizes:
    """A `context` of 0 is the trained length. `elsewhere` is on workers or a GPU, whose memory is unknown.

    Without a `cache_type` it is F16, unless the context does not fit and 8 bits would help.
    """
    if context is None:
        limit = trained_tokens(header)
        if embeds(header) and not pools_in_parts(header):
            limit = min(limit, _LONGEST_BATCH)
        enough, wanted, ample = (min(tokens, limit) for tokens in _demand(settings, job, answer_tokens))
    else:
        enough = wanted = ample = context or trained_tokens(header)
    if elsewhere:
        tokens = enough if job.each_line else wanted
        count = conversations or max(1, min(DEFAULT_CONVERSATIONS, AGENT_TOKENS // tokens))
        return Sizes(tokens, count, _FEWEST_CHECKPOINTS)

    room = available_memory() - weight_bytes(header, kernel) - BUFFERS - reserved_bytes
    fitted = partial(
        _fitted, (enough, wanted, ample), room, conversations, served=served, given=context is not None
    )
    sizes = fitted(cache_in(cache_type, header))
    may_shrink = cache_type is None and is_low_bit(header) and takes_8_bits(header) and not embeds(header)
    if may_shrink and (sizes.cramped or sizes.overflows):
        smaller = fitted(cache_in(Q8_0, header))
        if smaller.context > sizes.context or (sizes.overflows and not smaller.overflows):
            return replace(smaller, has_8_bits=True)
    return sizes


def _fitted(
    demand: tuple[int, int, int],
    room: int,
    conversations: int | None,
    cache: Cache,
    *,
    served: bool,
    given: bool,
) -> Sizes:
    """The sizes for so many bytes of `room`. A context that was `given` is not shortened."""
    enough, wanted, ample = demand
    is_alone = conversations == 1 and not served
    # A server's speculation keeps one more checkpoint, to go back to after a wrong draft.
    saved, spare = (_FEWEST_CHECKPOINTS, 0) if is_alone else (_CHECKPOINTS, 1)

    def fits(tokens: int, count: int, saved: int, share: float) -> bool:
        return count * (cache.nbytes(tokens) + (saved + spare) * cache.checkpoint_bytes) <= room * share

    def longest(least: int, count: int, saved: int, share: float) -> int:
        if fits(ample, count, saved, _SHARE_TO_SPARE):
            return ample
        return next((n for n in range(wanted, least, -_STEP) if fits(n, count, saved, share)), least)

    if not is_alone:
        for count in [conversations] if conversations else range(DEFAULT_CONVERSATIONS, 0, -1):
            if fits(enough, count, saved, _SHARE_FOR_CONVERSATIONS):
                return Sizes(longest(enough, count, saved, _SHARE_FOR_CONVERSATIONS), count, saved)
    count, saved = conversations or 1, _FEWEST_CHECKPOINTS
    if given:
        return Sizes(wanted, count, saved, overflows=not fits(wanted, count, saved, 1))
    tokens = longest(min(_FEWEST_TOKENS, wanted), count, saved, _SHARE_FOR_CONTEXT)
    return Sizes(tokens, count, saved, cramped=tokens < enough)


def models_that_fit(models: Sequence[tuple[Header, int]]) -> int:
    """How many may be loaded at once, whichever they are. Each comes with the tokens of all its contexts."""
    needs = [weight_bytes(header) + BUFFERS + cache_of(header).nbytes(tokens) for header, tokens in models]
    room = available_memory() * _SHARE_FOR_CONTEXT
    return max(1, sum(total <= room for total in accumulate(sorted(needs, reverse=True))))


def _demand(settings: ModelSettings, job: Job, answer_tokens: int) -> tuple[int, int, int]:
    """The tokens that are likely to be enough, those that are wanted, and those for memory to spare."""
    usual = settings.context or AGENT_TOKENS
    likely, most = job.input_bytes // USUAL_TOKEN_BYTES, job.input_bytes + -job.input_bytes % _STEP
    if not (job.answers_once or job.each_line):
        return usual + likely, usual + most, (settings.context or 2 * AGENT_TOKENS) + most
    answer = usual if answer_tokens < 0 else _FEWEST_TOKENS + answer_tokens + -answer_tokens % _STEP
    likely += min(answer, THINKING_TOKENS if settings.thinks else _FEWEST_TOKENS)
    if job.answers_once:
        return likely, most + answer, most + answer
    wanted = most + max(usual, answer)
    return min(likely + _FEWEST_TOKENS, wanted), wanted, wanted
