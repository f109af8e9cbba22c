"""Where shape files are looked for."""

from collections.abc import Sequence
from pathlib import Path

from tritforge.errors import ShapeError
from tritforge.host.paths import SHAPES, Home


def searched_folders(home: Home, more_folders: Sequence[Path]) -> list[Path]:
    return [SHAPES, *[home.shapes] * (home.shapes != SHAPES and home.shapes.is_dir()), *more_folders]


def shape_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ShapeError(f"{folder} is not a folder", remedy="give one that holds shape files")
    return [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".") and path.is_file()
    ]
