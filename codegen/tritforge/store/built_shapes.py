"""The shape files that the kernel library was built from. A run parses them only once they have changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tritforge.host.files import digest, file_crc
from tritforge.host.paths import Home
from tritforge.host.stamps import Stamp
from tritforge.shapes.folders import searched_folders, shape_files


def record_tiles(home: Home, folders: Sequence[Path]) -> None:
    """Note that the kernel library has the tiles that the shape files have now."""
    Stamp.TILES.write(home.bin, _record(home, folders))


def tiles_are_stale(home: Home) -> bool:
    """Whether a tile has been added, edited or removed since the kernels were built."""
    built, folders = Stamp.TILES.read(home.bin), shape_folders(home)
    if not built or built.get("files") == _contents(home, folders):
        return False
    now = _record(home, folders)
    if now["tiles"] != built.get("tiles"):
        return True
    with suppress(OSError):  # a home that cannot be written can still run
        Stamp.TILES.write(home.bin, now | {"folders": built.get("folders", [])})
    return False


def shape_folders(home: Home) -> list[Path]:
    """Those that the last set-up was given."""
    return [Path(folder) for folder in Stamp.TILES.read(home.bin).get("folders", ()) if Path(folder).is_dir()]


def listed_repos(home: Home, folders: Sequence[Path]) -> dict[str, list[str]]:
    """The hub ids of each listed name, in lower case."""
    built = Stamp.TILES.read(home.bin)
    is_fresh = "names" in built and built.get("files") == _contents(home, folders)
    return dict((built if is_fresh else _record(home, folders))["names"])


def _contents(home: Home, folders: Sequence[Path]) -> str:
    return digest(
        [file_crc(file) for folder in searched_folders(home, folders) for file in shape_files(folder)]
    )


def _record(home: Home, folders: Sequence[Path]) -> dict[str, Any]:
    from tritforge.shapes.catalog import find_listed, load_catalog, names_of  # slow to import

    contents, catalog = _contents(home, folders), load_catalog(folders, home)
    return {
        "folders": [str(folder.resolve()) for folder in folders],
        "files": contents,
        "tiles": digest([asdict(tile) for model in catalog for tile in model.tiles]),
        "names": {
            name: list(find_listed(catalog, name).repos)
            for model in catalog
            for name in sorted(names_of(model))
        },
    }
