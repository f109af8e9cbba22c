"""This machine's kernel library as a whole: tuned for one model, and still serving every listed one."""

from collections.abc import Sequence

from tritforge.architectures.dimensions import Matmul
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.kernels.build import ensure_kernels
from tritforge.kernels.plan import Matrices, Plan, make_plan
from tritforge.kernels.tuning.cache import Results
from tritforge.kernels.tuning.search import Machine, Outcome, search
from tritforge.shapes.shape_file import ListedModel
from tritforge.shapes.tiles import Tile
from tritforge.targets import Isa, best_on_this_cpu, compiler_knows, how_to_compile

_LEAST_WEIGHTS_TO_TUNE = 1 << 21


def is_toy(matmuls: Sequence[Matmul]) -> bool:
    """Its matrices stay in the caches, so they are fast on any tiles and say nothing about other models."""
    return max(m * k for m, k in matmuls) < _LEAST_WEIGHTS_TO_TUNE


def matrices_of(model: ListedModel, tiles: Sequence[Tile]) -> Matrices:
    return Matrices(model.matmuls, tiles, model.layouts, model.dimensions)


def tuned_first(models: Sequence[Matrices], isa: Isa) -> list[Matrices]:
    """So that a model with no tiles does not take a matrix that it shares back to the defaults."""
    return sorted(models, key=lambda model: all(tile.isa not in isa.tile_names for tile in model.tiles))


class Workshop:
    """Callers hold the build lock. `listed` is always a model's tiles in its shape file."""

    def __init__(
        self, home: Home, machine: Machine, catalog: Sequence[ListedModel], reporter: Reporter
    ) -> None:
        self.machine, self.catalog = machine, catalog
        self._home, self._reporter = home, reporter
        self._results = Results(home, machine)

    def tune_quickly(self, layout: str, matmuls: Sequence[Matmul], listed: Sequence[Tile]) -> list[Outcome]:
        """Try to beat the listed tiles, for the matrices on which this machine has not tried before."""
        shapes = self._results.untuned(layout, matmuls, listed)
        if not shapes or is_toy(matmuls):
            return []
        outcomes = search(self._home, self.machine, layout, shapes, listed, False, self._reporter)
        self._results.store(outcomes, listed)
        return outcomes

    def tune(self, layout: str, matmuls: Sequence[Matmul], listed: Sequence[Tile]) -> list[Outcome]:
        """Try thoroughly to beat the listed tiles, or else the defaults, on every matrix."""
        outcomes = search(self._home, self.machine, layout, matmuls, listed, True, self._reporter)
        self._results.store(outcomes, listed)
        return outcomes

    def best_tiles(self, matmuls: Sequence[Matmul], listed: Sequence[Tile]) -> Sequence[Tile]:
        return self._results.best_tiles(matmuls, listed)

    def install(self, *first: Matrices) -> tuple[Plan, bool]:
        """Put the library into build/bin. Return its plan, and whether it had to be built."""
        rest = [matrices_of(model, self.best_tiles(model.matmuls, model.tiles)) for model in self.catalog]
        plan = make_plan(self.machine.isa, [*first, *tuned_first(rest, self.machine.isa)])
        built = ensure_kernels(self._home, plan, self.machine.compilers, self._reporter)
        if built:
            self._warn_of_plain_c()
        return plan, built

    def _warn_of_plain_c(self) -> None:
        """As on Raspberry Pi OS, whose 32-bit programs run under a 64-bit kernel."""
        compilers, vectors = self.machine.compilers, best_on_this_cpu().base
        if not compiler_knows(compilers.c, vectors):
            self._reporter.warn(
                f"this CPU has {vectors.name}, but the compiler cannot use it, so the kernels are plain C; "
                + how_to_compile(compilers, vectors)
            )
