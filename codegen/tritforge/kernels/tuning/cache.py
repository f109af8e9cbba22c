"""Tuning results: disposable files, named for all that they depend on. A damaged one is as good as none."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path

from tritforge.architectures.dimensions import Matmul
from tritforge.errors import ShapeError
from tritforge.host.cpu import cpu_name, cpu_signature
from tritforge.host.files import digest, write_if_changed
from tritforge.host.outputs import Output
from tritforge.host.paths import Home
from tritforge.kernels.installed import templates_digest
from tritforge.kernels.tuning.candidates import RANGES
from tritforge.kernels.tuning.search import Machine, Outcome
from tritforge.kernels.tuning.winners import with_winners
from tritforge.shapes.shape_file import read_tiles, tile_fields
from tritforge.shapes.tiles import ALL_LAYOUTS, Tile
from tritforge.shapes.yaml_fields import read_document


class Results:
    """What searches have found on this machine. `listed` is always a model's tiles in its shape file.

    A file holds the tiles of one matrix for one number of threads, and serves every model with that matrix.
    """

    def __init__(self, home: Home, machine: Machine) -> None:
        self._isa = machine.isa
        self._counts = {machine.threads_for(batches) for batches in RANGES}
        key = (cpu_name(), cpu_signature(), self._isa.name, machine.compilers.identity())
        self._folder = home.output(Output.TUNING) / digest(key, templates_digest())

    def _own(self, layout: str, shape: Matmul, listed: Sequence[Tile]) -> list[Tile]:
        return [tile for tile in listed if tile.subject == (layout, self._isa.name, shape)]

    def _path(self, layout: str, shape: Matmul, listed: Sequence[Tile], threads: int) -> Path:
        # A result stands for the tiles that it started from, so an edited shape file is not overruled.
        start = [asdict(tile) for tile in self._own(layout, shape, listed) if tile.threads in (None, threads)]
        return self._folder / str(threads) / f"{layout}-{shape}-{digest(start)}.json"

    def _read(
        self, layout: str, shape: Matmul, listed: Sequence[Tile], threads: int
    ) -> Sequence[Tile] | None:
        try:
            return read_tiles(read_document(self._path(layout, shape, listed, threads)), [shape])
        except (FileNotFoundError, ShapeError):
            return None

    def untuned(self, layout: str, matmuls: Sequence[Matmul], listed: Sequence[Tile]) -> list[Matmul]:
        """The matrices that have neither a result nor a tile that a person chose."""
        return [
            shape
            for shape in matmuls
            if all(self._read(layout, shape, listed, threads) is None for threads in self._counts)
            and all(
                t.tuned_on for t in self._own(layout, shape, listed) if t.threads in (None, *self._counts)
            )
        ]

    def best_tiles(self, matmuls: Sequence[Matmul], listed: Sequence[Tile]) -> list[Tile]:
        """With the results for every number of threads that was ever tuned."""
        counts = sorted(int(folder.name) for folder in self._folder.glob("*") if folder.name.isdecimal())
        tiles: list[Tile] = []
        for layout, shape in product(ALL_LAYOUTS, matmuls):
            own = self._own(layout, shape, listed)
            for threads in counts:
                found = self._read(layout, shape, listed, threads)  # empty where the defaults are best
                if found is not None:
                    own = [*(tile for tile in own if tile.threads != threads), *found]
            tiles += own
        return tiles

    def store(self, outcomes: Sequence[Outcome], listed: Sequence[Tile]) -> None:
        """A matrix with no outcome gets no result, and is tried again."""
        tiles = with_winners(self._isa, listed, outcomes)
        for layout, shape, threads in {(o.after.kernel, o.after.shape, o.threads) for o in outcomes}:
            records = [tile_fields(t) for t in self._own(layout, shape, tiles) if t.threads == threads]
            write_if_changed(self._path(layout, shape, listed, threads), json.dumps(records, indent=1))
