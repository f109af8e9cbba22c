"""Compiling the candidates for some matrices, checking them, and racing them."""

import math
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tritforge.architectures.dimensions import Matmul
from tritforge.host.compilers import Compilers
from tritforge.host.cpu import cpu_name, threads_in_words
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.build import compile_library
from tritforge.kernels.plan import Kernel, Plan, choice_of, make_plan, tiles_in_force
from tritforge.kernels.self_check import check_library
from tritforge.kernels.timing import Race, Weights
from tritforge.kernels.tuning.candidates import RANGES, BatchRange, candidates, span_of, tile_for
from tritforge.kernels.tuning.contest import hold_contest, is_no_slower
from tritforge.shapes.tiles import Tile
from tritforge.targets import Isa

_TALLEST_LAYER = 1 << 15  # a taller matrix is a head, which sees only the last token of each prompt
_USUAL_BATCH = 512  # llama.cpp cuts a prompt into these
_FAR_BEHIND = 0.9  # of the incumbent's speed, in every round
QUICK_SECONDS = 12  # with its compiling, and the library's afterwards, a set-up's search stays under 20


@dataclass(frozen=True)
class Machine:
    isa: Isa
    compilers: Compilers
    threads: int
    generation_threads: int | None = None  # where single tokens have a number of their own

    def threads_for(self, batches: BatchRange) -> int:
        return self.generation_threads or self.threads if batches.timed_at == 1 else self.threads


@dataclass(frozen=True)
class Outcome:
    batches: BatchRange
    before: Tile
    after: Tile  # a winner is reserved for these threads
    gain: float  # in speed; 1 where the incumbent stays
    threads: int


@dataclass(frozen=True)
class Heat:
    """The race for one matrix and range of batches."""

    batches: BatchRange
    threads: int
    tiles: list[Tile]  # the incumbent first
    edges: list[
        tuple[Matmul, int]
    ]  # the other products, by matrix and batch size, on which a winner must not lose


def search(
    home: Home,
    machine: Machine,
    layout: str,
    shapes: Sequence[Matmul],
    incumbents: Sequence[Tile],
    thorough: bool,
    reporter: Reporter,
) -> list[Outcome]:
    """Race for every shape and batch range, starting from these tiles or else the defaults.

    A race for which time ran out has no outcome.
    """
    end = math.inf if thorough else time.monotonic() + QUICK_SECONDS
    heats = plan_heats(machine, layout, shapes, incumbents, thorough)
    keys = keys_of(heats)
    track, outcomes = Track(_compile(home, machine, keys, reporter), machine.isa, keys), []
    with reporter.step(f"Tuning {layout} for this CPU") as advance:
        for done, heat in enumerate(heats):
            advance(done, len(heats))
            if time.monotonic() > end:
                break
            if outcome := track.run(heat, end):
                outcomes.append(outcome)
    return sorted(outcomes, key=lambda outcome: (shapes.index(outcome.after.shape), outcome.batches))


def plan_heats(
    machine: Machine, layout: str, shapes: Sequence[Matmul], incumbents: Sequence[Tile], thorough: bool
) -> list[Heat]:
    """What matters most comes first, in case time runs out: generation, then long prompts."""
    heats = []
    for batches in (RANGES[0], *RANGES[:0:-1]):
        threads = machine.threads_for(batches)
        for shape in sorted(shapes, key=lambda shape: -shape.m * shape.k):
            if shape.m <= _TALLEST_LAYER or batches.timed_at <= 8:
                in_force = tiles_in_force(layout, machine.isa, shape, incumbents, threads)
                tiles = candidates(tile_for(in_force, batches), machine.isa, batches, threads, thorough)
                first, last = span_of(in_force, batches)
                edges = [(shape, n) for n in (first, last or _USUAL_BATCH) if n != batches.timed_at]
                if shape.k <= shape.m <= _TALLEST_LAYER:  # it may lead a stack, as gate and up are one
                    edges.append((Matmul(2 * shape.m, shape.k), batches.timed_at))
                heats.append(Heat(batches, threads, tiles, edges))
    return heats


def keys_of(heats: Sequence[Heat]) -> dict[Tile, Matmul]:
    """Each candidate stands in the dispatch table under a height of its own, with its true width."""
    tiles = dict.fromkeys(tile for heat in heats for tile in heat.tiles)
    return {tile: Matmul(height, tile.shape.k) for height, tile in enumerate(tiles, 1)}


class Track:
    """Runs heats on a library of their candidates. A kernel that is far behind on two matrices is dropped."""

    def __init__(self, library: KernelLibrary, isa: Isa, keys: Mapping[Tile, Matmul]) -> None:
        self._library, self._isa, self._keys = library, isa, keys
        self._weights: dict[str, Weights] = {}
        self._defeats: Counter[tuple[Kernel, Kernel, BatchRange]] = Counter()

    def run(self, heat: Heat, end: float) -> Outcome | None:
        incumbent, *rivals = heat.tiles
        tiles = [incumbent, *(tile for tile in rivals if self._defeats[self._pairing(heat, tile)] < 2)]
        race, gains = (
            self.race(tiles, incumbent.shape, heat.batches.timed_at, heat.threads),
            defaultdict(list),
        )

        def run_round(indices: Sequence[int], backwards: bool) -> list[float]:
            seconds = race.round(indices, backwards)
            for index, taken in zip(indices, seconds, strict=True):
                gains[self._pairing(heat, tiles[index])].append(seconds[0] / taken)
            return seconds

        result = hold_contest(run_round, len(tiles), end)
        self._defeats.update(pairing for pairing in gains if max(gains[pairing]) < _FAR_BEHIND)
        if result is None:
            return None
        winner, gain = tiles[result[0]], result[1]
        at_edges = (self.race([incumbent, winner], *edge, heat.threads) for edge in heat.edges)
        if winner is incumbent or not all(is_no_slower(each.round) for each in at_edges):
            return Outcome(heat.batches, incumbent, incumbent, 1.0, heat.threads)
        tuned_on = f"{cpu_name()}, {threads_in_words(heat.threads)}"
        return Outcome(heat.batches, incumbent, replace(winner, tuned_on=tuned_on), gain, heat.threads)

    def race(self, tiles: Sequence[Tile], shape: Matmul, tokens: int, threads: int) -> Race:
        contestants = [(tile.kernel, self._keys[tile]) for tile in tiles]
        return Race(self._library, shape, tokens, contestants, threads, self._weights)

    def _pairing(self, heat: Heat, rival: Tile) -> tuple[Kernel, Kernel, BatchRange]:
        return choice_of(heat.tiles[0], self._isa).kernel, choice_of(rival, self._isa).kernel, heat.batches


def _compile(home: Home, machine: Machine, keys: Mapping[Tile, Matmul], reporter: Reporter) -> KernelLibrary:
    rows = [replace(choice_of(tile, machine.isa), shape=key, from_tokens=1) for tile, key in keys.items()]
    plan = Plan(machine.isa, (*rows, *make_plan(machine.isa, []).choices))
    log = home.log(Log.TUNING)
    log.unlink(missing_ok=True)
    with reporter.step("Compiling and checking the candidates") as advance:
        library = compile_library(plan, machine.compilers, home.output(Output.KERNEL_OBJECTS), log, advance)
        check_library(library, plan, log)
    # The loader knows a library by its path, and the next compile writes to this one.
    # Windows cannot remove a loaded one, which is left for `tritforge clean`.
    with tempfile.TemporaryDirectory(dir=library.parent, ignore_cleanup_errors=True) as folder:
        return KernelLibrary(Path(shutil.copy(library, folder)))
