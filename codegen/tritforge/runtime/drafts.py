"""What the engine is told about drafts: whether to make any, and from which sources."""

import os
import re

from tritforge.runtime.engine_flags import spelled
from tritforge.runtime.prefixes import is_exact
from tritforge.runtime.run import Run
from tritforge.runtime.traits import embeds, has_draft_block, is_low_bit

# With the token before them, 15 fill one tile of the token tables.
_NGRAMS = ("--spec-type", "ngram-simple", "--spec-ngram-simple-size-m", "15")
_BLOCK_DEPTH = ("--spec-draft-n-max", "5")
_OWN_FLAGS = re.compile(r"--spec-(type|default|draft-model|draft-hf)|--(model|hf-repo)-draft|-(md|hfd|hfrd)")
_OWN_VARIABLES = ("LLAMA_ARG_SPEC_TYPE", "LLAMA_ARG_SPEC_DRAFT_MODEL", "LLAMA_ARG_SPEC_DRAFT_HF_REPO")


def draft_arguments(run: Run) -> list[str]:
    if not _speculates(run):
        return []
    if "block" in _sources(run) and "LLAMA_ARG_SPEC_DRAFT_N_MAX" not in os.environ:
        return [*_NGRAMS, *_BLOCK_DEPTH]
    return list(_NGRAMS)


def draft_variables(run: Run) -> dict[str, str]:
    return {"TRITFORGE_DRAFTS": ",".join(_sources(run))}


def _sources(run: Run) -> list[str]:
    """Without any, such as on a GPU or on workers, llama.cpp drafts from n-grams in its own way."""
    if not (_speculates(run) and is_exact(run)):
        return []
    return ["ngrams", "block"] if has_draft_block(run.model) else ["ngrams"]


def _speculates(run: Run) -> bool:
    """Only our kernels give a draft the very logits of single tokens. A user's own choice replaces ours."""
    chosen = any(_OWN_FLAGS.fullmatch(spelled(word)) for word in run.extra)
    chosen = chosen or not os.environ.keys().isdisjoint(_OWN_VARIABLES)
    return is_low_bit(run.model) and not embeds(run.model) and not chosen
