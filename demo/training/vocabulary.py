"""Train the model's byte-level BPE tokenizer."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

import corpus
from settings import BOS, SPACE_TOKENS, SPECIAL_TOKENS, VOCABULARY

LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def sample_text(conversations: int) -> Iterator[str]:
    """Yield training text with its digits set apart: one token a digit makes sums learnable."""
    rng = Random("vocabulary")
    for _ in range(conversations):
        lines = ["system", "user", "assistant", "System", "User", "Assistant"]
        lines.append(corpus.system_prompt(rng) or "")
        for turn in islice(corpus.conversation(rng, 3), 8):
            lines += [turn.prompt, turn.reply]
        yield re.sub(r"\d+", "0", "\n".join(lines))


def train_tokenizer() -> Tokenizer:
    """Build a tokenizer with Llama 3's pipeline and a small vocabulary."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(LLAMA3_SPLIT), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=VOCABULARY - len(SPECIAL_TOKENS) - len(SPACE_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = (re.sub(" {2,}", " ", text) for text in sample_text(4000))
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in SPACE_TOKENS])
    tokenizer.post_processor = processors.Sequence(
        [
            processors.ByteLevel(trim_offsets=False),
            processors.TemplateProcessing(
                single=f"{BOS} $A",
                pair=f"{BOS} $A {BOS}:1 $B:1",
                special_tokens=[(BOS, tokenizer.token_to_id(BOS))],
            ),
        ]
    )
    assert tokenizer.get_vocab_size() == VOCABULARY
    return tokenizer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the tokenizer.json to write")
    train_tokenizer().save(str(parser.parse_args().output))
