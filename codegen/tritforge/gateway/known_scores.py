"""The scores of earlier prompts' tokens. The engine keeps a prompt's state, but not the logits on the way."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from itertools import takewhile

from tritforge.gateway.dialects.completions import Score

MOST_ALTERNATIVES = 200_000  # each takes up to 500 bytes


class KnownScores:
    """A score is named by its token, all those before it, and `settings`, which say what else it rests on."""

    def __init__(self, limit: int = MOST_ALTERNATIVES) -> None:
        self._scores: OrderedDict[bytes, Score] = OrderedDict()  # the one that was used last is last
        self._room = limit

    def find(self, settings: str, ids: Sequence[int]) -> list[Score]:
        """From the second token on, as far as they are known."""
        return [self._scores[name] for name in takewhile(self._scores.__contains__, _names(settings, ids))]

    def keep(self, settings: str, ids: Sequence[int], scores: Sequence[Score]) -> None:
        # Backwards, so that a start that many prompts share is the last to go.
        for name, score in reversed(list(zip(_names(settings, ids), scores, strict=True))):
            if name not in self._scores:
                self._scores[name] = score
                self._room -= len(score.likeliest)
            self._scores.move_to_end(name)
        while self._room < 0:
            self._room += len(self._scores.popitem(last=False)[1].likeliest)


def _names(settings: str, ids: Sequence[int]) -> list[bytes]:
    running, names = hashlib.blake2b(f"{settings}\n".encode(), digest_size=16), []
    for token in ids:
        running.update(token.to_bytes(4, "little"))
        names.append(running.digest())
    return names[1:]
