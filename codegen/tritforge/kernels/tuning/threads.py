"""Racing numbers of threads. Generation waits for memory and prompts for arithmetic, so each has its own."""

import math
from collections.abc import Sequence

from tritforge.architectures.dimensions import Matmul
from tritforge.host.cpu import fast_cores, usable_cores, usable_threads
from tritforge.host.threads import Threads
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.timing import Race, Weights
from tritforge.kernels.tuning.candidates import RANGES
from tritforge.kernels.tuning.contest import hold_contest


def thread_counts() -> list[int]:
    """The default first; then fewer, with the efficiency cores, and with the hyper-threads."""
    fast = fast_cores()
    counts = (fast, fast // 2, fast * 3 // 4, usable_cores(), usable_threads())
    return [count for count in dict.fromkeys(counts) if count]


def search_threads(library: KernelLibrary, layout: str, shape: Matmul) -> Threads:
    counts, weights = thread_counts(), dict[str, Weights]()

    def best(tokens: int) -> int:
        races = [Race(library, shape, tokens, [(layout, shape)], count, weights) for count in counts]

        def run_round(indices: Sequence[int], backwards: bool) -> list[float]:
            seconds = {i: races[i].round([0], False)[0] for i in (indices[::-1] if backwards else indices)}
            return [seconds[i] for i in indices]

        winner, _ = hold_contest(run_round, len(races), math.inf) or (0, 1)
        return counts[winner]

    return Threads(best(RANGES[0].timed_at), best(RANGES[-1].timed_at))
