"""Stamps: small records, written last, that say what a folder holds. A damaged one is as good as none."""

import json
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from tritforge.host.files import write_if_changed


class Stamp(Enum):
    CONFIGURED = ".configured"
    DEFAULT_MODEL = ".last-model.json"
    ENGINE = "engine.json"
    GPU = "gpu.json"
    KERNELS = "kernels.json"
    MOVED = ".moved.json"
    PATCHED = ".patched"
    PREBUILT = "prebuilt.json"
    TILES = "tiles.json"
    VENV = ".tritforge"

    def path(self, folder: Path) -> Path:
        return folder / self.value

    def read(self, folder: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path(folder).read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return {}

    def write(self, folder: Path, record: Mapping[str, object]) -> None:
        write_if_changed(self.path(folder), json.dumps(record, indent=2))

    def remove(self, folder: Path) -> None:
        self.path(folder).unlink(missing_ok=True)
