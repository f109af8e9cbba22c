"""Choosing among timed candidates on a noisy machine.

Only times from the same round are compared. The winner of the first rounds is partly the luckiest, so it
must then beat the incumbent again, in new rounds, by more than chance would explain.
"""

import time
from collections.abc import Callable, Sequence
from statistics import median

Round = Callable[[Sequence[int], bool], list[float]]
"""Times these candidates once each, in this order or backwards. Candidate 0 is the incumbent."""

SCREENING_ROUNDS = (2, 5)  # of everyone, then of the best few
FINALISTS = 3
LEAST_TO_GO_ON = (0.98, 1.01)  # the gain after each of those
# Two equal candidates give 12 wins or more in 15 rounds less than once in 50 contests.
DECIDING_ROUNDS, WINS_NEEDED = 15, 12
LEAST_GAIN = 1.02


def hold_contest(run_round: Round, count: int, deadline: float) -> tuple[int, float] | None:
    """The candidate to use, and its speed over the incumbent's. None if the deadline came first."""
    rivals = list(range(1, count))
    if not rivals:
        return 0, 1.0
    for rounds, kept, least in zip(SCREENING_ROUNDS, (FINALISTS, 1), LEAST_TO_GO_ON, strict=True):
        gains: dict[int, list[float]] = {rival: [] for rival in rivals}
        for number in range(rounds):
            if time.monotonic() > deadline:
                return None
            base, *seconds = run_round([0, *rivals], bool(number % 2))
            for rival, taken in zip(rivals, seconds, strict=True):
                gains[rival].append(base / taken)
        rivals = sorted(rivals, key=lambda rival: -median(gains[rival]))[:kept]
        rivals = [rival for rival in rivals if median(gains[rival]) >= least]
        if not rivals:
            return 0, 1.0

    deciding: list[float] = []
    for number in range(DECIDING_ROUNDS):
        if time.monotonic() > deadline:
            return None
        base, taken = run_round([0, rivals[0]], bool(number % 2))
        deciding.append(base / taken)
        if sum(gain <= 1 for gain in deciding) > DECIDING_ROUNDS - WINS_NEEDED:
            return 0, 1.0
    return (rivals[0], median(deciding)) if median(deciding) >= LEAST_GAIN else (0, 1.0)


def is_no_slower(run_round: Round) -> bool:
    """Whether candidate 1 keeps up with the incumbent, at a batch size on which it has not won."""
    rounds = (run_round([0, 1], bool(number % 2)) for number in range(SCREENING_ROUNDS[-1]))
    return median(base / taken for base, taken in rounds) >= 0.99
