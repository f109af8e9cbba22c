"""Turn the corpus into batches of token ids and loss weights, one document to a row."""

from __future__ import annotations

from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray
from tokenizers import Tokenizer

import corpus
from settings import BOS, CONTEXT, END_OF_TEXT, IM_END, IM_START, PAD, SEED, SPACE_TOKENS, SPECIAL_TOKENS
from vocabulary import LLAMA3_SPLIT

# A batch holds this many (rows, tokens per row), laid end to end.
ROW_SHAPES = ((96, 128), (32, 384), (8, CONTEXT))
BATCH_TOKENS = sum(rows * length for rows, length in ROW_SHAPES)
PLAIN_TEXT_SHARE = 0.08
# Prose is mostly random choices, whose gradient noise would drown the exact tasks.
PROSE_WEIGHT = 0.3

Row = tuple[list[int], list[float]]
Batch = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]


class Encoder(dict[str, list[int]]):
    """Encodes as the tokenizer does, but faster, by remembering every pre-token."""

    ADDED = regex.compile(f"({'|'.join(map(regex.escape, SPECIAL_TOKENS + SPACE_TOKENS))})")
    SPLIT = regex.compile(LLAMA3_SPLIT)

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.tokenizer = tokenizer

    def __missing__(self, piece: str) -> list[int]:
        self[piece] = self.tokenizer.encode(piece, add_special_tokens=False).ids
        return self[piece]

    def __call__(self, text: str) -> list[int]:
        ids: list[int] = []
        for index, part in enumerate(self.ADDED.split(text)):
            for piece in (part,) if index % 2 else self.SPLIT.findall(part):
                ids += self[piece]
        return ids


class Batches:
    """The (inputs, targets, weights) of every step; a batch depends only on the seed and its step."""

    def __init__(self, tokenizer: Path, steps: int) -> None:
        self.steps = steps
        self.encode = Encoder(Tokenizer.from_file(str(tokenizer)))

    def __len__(self) -> int:
        return self.steps

    def plain_row(self, rng: Random, length: int) -> Row:
        passages = corpus.plain_text(rng)
        ids, passage = self.encode(BOS), next(passages)
        while len(ids) < length:
            if length < CONTEXT and rng.random() < 0.6:
                ids += self.encode(passage + END_OF_TEXT)
                break
            ids += self.encode(passage + "\n\n")
            passage = next(passages)
        return ids, [PROSE_WEIGHT] * len(ids)

    def chat_row(self, rng: Random, length: int) -> Row:
        system = corpus.system_prompt(rng)
        ids = self.encode(BOS + (f"{IM_START}system\n{system}{IM_END}\n" if system else ""))
        weights = [0.0] * len(ids)
        separator = ""
        for turn in corpus.conversation(rng, horizon=max(2, length // 45)):
            rng.random()  # Unused, but the bundled weights were trained on the stream with this draw.
            question = f"{IM_START}user\n{turn.prompt}{IM_END}\n"
            prompt_ids = self.encode(f"{separator}{question}{IM_START}assistant\n")
            reply_ids = self.encode(turn.reply + IM_END)
            weight = PROSE_WEIGHT if turn.judge else 1.0
            ids += prompt_ids + reply_ids
            weights += [0.0] * len(prompt_ids) + [1.0] + [weight] * (len(reply_ids) - 1)
            separator = "\n"
            if len(ids) >= length:
                break
        return ids, weights

    def __getitem__(self, step: int) -> Batch:
        rng = Random(f"train {SEED} {step}")
        inputs, targets = np.full((2, BATCH_TOKENS), self.encode[PAD][0], dtype=np.int16)
        weights = np.zeros(BATCH_TOKENS, dtype=np.float32)
        start = 0
        for rows, length in ROW_SHAPES:
            for _ in range(rows):
                make = self.plain_row if rng.random() < PLAIN_TEXT_SHARE else self.chat_row
                ids, row_weights = make(rng, length + 1)
                used = min(length, len(ids) - 1)
                inputs[start : start + used] = ids[:used]
                targets[start : start + used] = ids[1 : used + 1]
                weights[start : start + used] = row_weights[1 : used + 1]
                start += length
        return inputs, targets, weights
