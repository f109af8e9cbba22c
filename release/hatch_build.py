"""Makes the wheel a platform wheel when TRITFORGE_PREBUILT names what release/prebuild.py made."""

import json
import os
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Prebuilt(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if folder := os.environ.get("TRITFORGE_PREBUILT"):
            tag = json.loads(Path(folder, "prebuilt.json").read_bytes())["tag"]
            build_data.update(pure_python=False, tag=f"py3-none-{tag}")
            build_data["force_include"][str(Path(folder).resolve())] = "tritforge/data/prebuilt"
