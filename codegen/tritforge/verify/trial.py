"""Set-up's last check: that the built programs run this file, and that what they predict is not noise."""

import math

from tritforge.convert.checksum import is_sealed
from tritforge.convert.options import FORMAT_VERSION_KEY
from tritforge.convert.recipe import remedy_for_damage
from tritforge.errors import EngineError, ModelError
from tritforge.formats.gguf_header import Header
from tritforge.host import advice
from tritforge.host.cpu import usable_cores
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT, Reporter
from tritforge.runtime.engine import Engine
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.planning import plan_check
from tritforge.runtime.run import RunOptions
from tritforge.runtime.traits import embeds
from tritforge.verify.divergence import log_softmax
from tritforge.verify.engine import engine_logits
from tritforge.verify.engine_vocabulary import engine_ids

# So plain that any trained model predicts much of it.
_STORY = (
    "Once upon a time, there was a little girl who lived in a small house near the forest. One day, she "
    "went to the river with her friend, and they found a big red ball. They played with it all day."
)
# A narrow model that is sure of itself has a high perplexity too, but its first guess is often right:
# the bundled one guesses 30% of these tokens, and 2% when its weights are read in the wrong layout.
_MOST_PERPLEXITY, _LEAST_HITS = 100, 0.12


def generates_text(header: Header) -> bool:
    """An embedding model does not."""
    keys, prefix = header.metadata, header.architecture
    return not keys.get(f"{prefix}.pooling_type") and keys.get(f"{prefix}.attention.causal", True) is True


def may_have_arm_layout(header: Header) -> bool:
    """Nothing in such a file tells it apart, but what we converted from a checkpoint never has it."""
    return header.has_i2s and FORMAT_VERSION_KEY not in header.metadata


def is_bitnet_embedding(header: Header) -> bool:
    """Other models that write no text may give no single vector either."""
    return header.has_i2s and embeds(header)


def generate_a_token(home: Home, header: Header, kernel: str | None, reporter: Reporter) -> None:
    with reporter.step("Generating a token"):
        _try(home, header, kernel, "no token could be generated")


def embed_a_text(home: Home, header: Header, kernel: str | None, reporter: Reporter) -> None:
    with reporter.step("Embedding a text"):
        _try(home, header, kernel, "no text could be embedded")


def _try(home: Home, header: Header, kernel: str | None, failure: str) -> None:
    run = plan_check(header, RunOptions(kernel=kernel, max_tokens=1, chats=False))
    try:
        with Engine(home.bin, run, SILENT, EngineLog(home.log(Log.CHECK))) as engine:
            if embeds(header):
                engine.embed(["a"])
            else:
                engine.ask("/completion", {"prompt": "a"})
    except EngineError as fault:
        raise _failed(home, header, failure, fault) from fault


def _failed(home: Home, header: Header, failure: str, fault: EngineError) -> ModelError:
    engine_ids(header.path, home.bin, ["a"])  # which explains a tokenizer's faults best
    if fault.remedy == remedy_for_damage(header) and is_sealed(header):  # it would come out the same
        fault.remedy = "correct that in the model's checkpoint"
    return ModelError(f"{failure}: {fault.cause}", fault.detail, remedy=fault.remedy, log=fault.log)


def check_perplexity(home: Home, header: Header, reporter: Reporter) -> bool:
    """Warn, and return False, if the model does little better than guessing."""
    with reporter.step("Measuring perplexity on a short text"):
        (ids,) = engine_ids(header.path, home.bin, [_STORY])
        logits = engine_logits(
            header.path, ids[:-1], home.bin, threads=usable_cores(), log=home.log(Log.CHECK)
        )
    surprise = -float(log_softmax(logits)[range(len(logits)), ids[1:]].mean())
    hits = float((logits.argmax(axis=1) == ids[1:]).mean())
    if surprise < math.log(_MOST_PERPLEXITY) or hits >= _LEAST_HITS:
        return True
    reporter.warn(
        f"{header.path} cannot predict plain English (perplexity "
        f"{math.exp(min(surprise, 99)):,.0f}), so its answers will be nonsense; if bitnet.cpp wrote it on an "
        f"ARM machine, set it up again with {advice.option('--arm-layout')}"
    )
    return False
