"""Compiling the candidates for some matrices, checking them, and racing them."""

import math
import shutil
import tempfile
import time
from collections.abc import Sequence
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
from tritforge.kernels.plan import Plan, choice_of, make_plan, tiles_in_force
from tritforge.kernels.self_check import check_library
from tritforge.kernels.timing import Race, Weights
from tritforge.kernels.tuning.candidates import RANGES, BatchRange, candidates, tile_for
from tritforge.kernels.tuning.contest import hold_contest
from tritforge.shapes.tiles import Tile
from tritforge.targets import Isa

_TALLEST_LAYER = 1 << 15  # a taller matrix is a head, which sees only the last token of each prompt
QUICK_SECONDS = 12  # with its compiling, and the library's afterwards, a set-up's search stays under 20


@dataclass(frozen=True)
class Machine:
    isa: Isa
    compilers: Compilers
    threads: int


@dataclass(frozen=True)
class Outcome:
    batches: BatchRange
    before: Tile
    after: Tile
    gain: float  # in speed; 1 where the incumbent stays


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
    # What matters most comes first, in case time runs out: generation, then long prompts.
    heats = [
        (
            batches,
            candidates(
                tile_for(tiles_in_force(layout, machine.isa, shape, incumbents), batches),
                machine.isa,
                batches,
                thorough,
            ),
        )
        for batches in (RANGES[0], *RANGES[:0:-1])
        for shape in sorted(shapes, key=lambda shape: -shape.m * shape.k)
        if shape.m <= _TALLEST_LAYER or batches.timed_at <= 8
    ]
    entrants = [tile for _, tiles in heats for tile in tiles]
    library = _compile(home, machine, entrants, reporter)

    outcomes, weights = [], dict[str, Weights]()
    tuned_on = f"{cpu_name()}, {threads_in_words(machine.threads)}"
    with reporter.step(f"Tuning {layout} for this CPU") as advance:
        for done, (batches, tiles) in enumerate(heats):
            advance(done, len(heats))
            if time.monotonic() > end:
                break
            contestants = [(layout, _key(entrants.index(tile), tile)) for tile in tiles]
            race = Race(library, tiles[0].shape, batches.timed_at, contestants, machine.threads, weights)
            if result := hold_contest(race.round, len(tiles), end):
                winner, gain = result
                outcomes.append(Outcome(batches, tiles[0], replace(tiles[winner], tuned_on=tuned_on), gain))
    return sorted(outcomes, key=lambda outcome: (shapes.index(outcome.after.shape), outcome.batches))


def _key(index: int, tile: Tile) -> Matmul:
    """Each candidate stands in the dispatch table under a height of its own, with its true width."""
    return Matmul(index + 1, tile.shape.k)


def _compile(home: Home, machine: Machine, tiles: list[Tile], reporter: Reporter) -> KernelLibrary:
    rows = [
        replace(choice_of(tile, machine.isa), shape=_key(i, tile), from_tokens=1)
        for i, tile in enumerate(tiles)
    ]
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
