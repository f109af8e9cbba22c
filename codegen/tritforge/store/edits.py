"""Noticing that a model's checkpoint or tiles were edited after its set-up, which a run never repeats."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tritforge.architectures.dimensions import Matmul
from tritforge.convert.recipe import changed_source, set_up_again
from tritforge.engine.installed import read_stamp
from tritforge.errors import ModelError, ShapeError, TritforgeError
from tritforge.formats.ggml_types import I2_S
from tritforge.formats.gguf_header import Header
from tritforge.host import advice
from tritforge.host.files import digest, file_crc
from tritforge.host.paths import Home
from tritforge.host.stamps import Stamp
from tritforge.kernels.installed import installed_isa
from tritforge.shapes.folders import searched_folders, shape_files
from tritforge.targets import best_on_this_cpu


def record_tiles(home: Home, folders: Sequence[Path]) -> None:
    """Note which shape files the kernel library was built from."""
    record = {"folders": [str(folder.resolve()) for folder in folders], "files": _contents(home, folders)}
    Stamp.TILES.write(home.bin, record | _tiles(home, folders) | {"names": _names(home, folders)})


def listed_repos(home: Home, folders: Sequence[Path]) -> dict[str, list[str]]:
    """The hub ids of each listed name, in lower case. A set-up's note spares a run the shape files."""
    built = Stamp.TILES.read(home.bin)
    is_fresh = "names" in built and built.get("files") == _contents(home, folders)
    return dict(built["names"]) if is_fresh else _names(home, folders)


def _names(home: Home, folders: Sequence[Path]) -> dict[str, list[str]]:
    from tritforge.shapes.catalog import find_listed, load_catalog, names_of  # slow to import

    catalog = load_catalog(folders, home)
    return {
        name: list(find_listed(catalog, name).repos) for model in catalog for name in sorted(names_of(model))
    }


def shape_folders(home: Home) -> list[Path]:
    """Those that the last set-up was given."""
    return [Path(folder) for folder in Stamp.TILES.read(home.bin).get("folders", ()) if Path(folder).is_dir()]


def kept_flags(home: Home) -> list[str]:
    """What a set-up must be given to leave the build as it is."""
    flags = [word for folder in shape_folders(home) for word in ("--shapes", advice.shown(folder))]
    engine, isa = read_stamp(home), installed_isa(home)
    flags += [f"--cmake-arg={argument}" for argument in (engine.cmake_args if engine else ())]
    return [*flags, "--isa", isa] if isa and isa != best_on_this_cpu().name else flags


def find_edit(home: Home, header: Header, layout: str | None) -> TritforgeError | None:
    """What is out of date, and the set-up that mends it. `layout` is None for llama.cpp's own kernels."""
    if file := changed_source(header):
        again = set_up_again(header)
        return ModelError(
            f"{file} has changed since {header.path.name} was converted",
            remedy=f"to use it, run {again}" if again else "to use it, put the weights back and set up again",
        )
    folders = shape_folders(home)
    built = Stamp.TILES.read(home.bin)
    if layout is None or not built or built.get("files") == _contents(home, folders):
        return None
    try:
        now = _tiles(home, folders)
    except ShapeError as fault:
        return fault
    own = (str(Matmul(*tensor.shape)) for tensor in header.tensors if tensor.type_id == I2_S)
    if shape := next((shape for shape in own if now.get(shape) != built.get(shape)), None):
        return ShapeError(
            f"a shape file's tiles for {shape} have changed since the kernels were built",
            remedy=f"to use them, run {advice.set_up(('-md', header.path), ('-q', layout))}",
        )
    return None


def _contents(home: Home, folders: Sequence[Path]) -> str:
    return digest(
        [file_crc(file) for folder in searched_folders(home, folders) for file in shape_files(folder)]
    )


def _tiles(home: Home, folders: Sequence[Path]) -> dict[str, str]:
    from tritforge.shapes.catalog import load_catalog  # slow to import, and a run seldom gets here

    by_shape: dict[str, list[object]] = {}
    for model in load_catalog(folders, home):
        for tile in model.tiles:
            by_shape.setdefault(str(tile.shape), []).append(asdict(tile))
    return {shape: digest(tiles) for shape, tiles in by_shape.items()}
