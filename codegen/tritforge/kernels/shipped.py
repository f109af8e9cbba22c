"""The kernels that a platform wheel brings: a library for each instruction set, with the shipped tiles."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tritforge.architectures.dimensions import Matmul
from tritforge.errors import BuildError
from tritforge.host import advice
from tritforge.host.files import digest, file_sha256
from tritforge.host.outputs import Output
from tritforge.host.paths import KERNEL_LIBRARY, PREBUILT, Home
from tritforge.host.progress import Reporter
from tritforge.host.stamps import Stamp
from tritforge.kernels.build import install_library
from tritforge.kernels.installed import installed_recipe, templates_digest
from tritforge.kernels.plan import Matrices, Plan, make_plan
from tritforge.kernels.tuning.search import Outcome
from tritforge.kernels.workshop import matrices_of, tuned_first
from tritforge.shapes.catalog import load_shipped
from tritforge.shapes.shape_file import ListedModel
from tritforge.shapes.tiles import Tile
from tritforge.targets import ISAS, Isa


def tuned_mark(home: Home) -> Path:
    """It exists once `tune` has run on today's templates."""
    return home.output(Output.TUNING) / f"tuned-{templates_digest()}"


def shipped_plan(isa: Isa) -> Plan:
    return make_plan(isa, tuned_first([matrices_of(model, model.tiles) for model in load_shipped()], isa))


@dataclass(frozen=True)
class ShippedKernels:
    """Stands in for a Workshop, and compiles nothing. Any shape runs on its default tiles."""

    home: Home
    isa: Isa
    catalog: Sequence[ListedModel]
    reporter: Reporter

    @classmethod
    def find(
        cls, home: Home, catalog: Sequence[ListedModel], name: str | None, reporter: Reporter
    ) -> "ShippedKernels | None":
        """None without a wheel's kernels, and once the user has tuned or written tiles of their own."""
        shipped = [ISAS[each].for_any_machine for each in Stamp.PREBUILT.read(PREBUILT).get("isas", ())]
        runnable = [isa for isa in shipped if isa.is_on_this_cpu]
        if not runnable or tuned_mark(home).exists():
            return None
        isa = next((isa for isa in runnable if name in (None, isa.name)), None)
        if isa is None:
            raise BuildError(
                f"this CPU cannot run {name} kernels",
                remedy=f"use {advice.option('--isa', runnable[0].name)}",
            )
        same_tiles = _tiles(catalog, isa) == _tiles(load_shipped(), isa)
        return cls(home, isa, catalog, reporter) if same_tiles else None

    def tune_quickly(self, layout: str, matmuls: Sequence[Matmul], listed: Sequence[Tile]) -> list[Outcome]:
        return []

    def best_tiles(self, matmuls: Sequence[Matmul], listed: Sequence[Tile]) -> Sequence[Tile]:
        return listed

    def install(self, *first: Matrices) -> tuple[Plan, bool]:
        library, plan = PREBUILT / f"{self.isa.name}-{KERNEL_LIBRARY}", shipped_plan(self.isa)
        recipe = file_sha256(library)
        if installed_recipe(self.home) == recipe:
            return plan, False
        copy = self.home.output(Output.KERNEL_OBJECTS) / KERNEL_LIBRARY  # the check writes beside it
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
        install_library(self.home, copy, plan, recipe, self.reporter)
        return plan, True


def _tiles(catalog: Sequence[ListedModel], isa: Isa) -> set[str]:
    return {digest(asdict(tile)) for model in catalog for tile in model.tiles if tile.isa in isa.tile_names}
