"""Where the project's own files are, and where its outputs go."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHAPES = ROOT / "model_shapes"
TEMPLATES = ROOT / "templates"
THIRDPARTY = ROOT / "thirdparty"
BUNDLED_MODEL = ROOT / "demo" / "tiny-ternary-chat"

# All that the kernels and the engine know of each other: a header, and a file name in build/bin.
KERNEL_ABI = TEMPLATES / "tritforge_kernels.h"
KERNEL_LIBRARY = "libtritforge-kernels" + (".dylib" if sys.platform == "darwin" else ".so")


@dataclass(frozen=True)
class Home:
    """The folder that receives builds, models and logs: the checkout, or TRITFORGE_HOME."""

    root: Path
    logs: Path

    @classmethod
    def find(cls, logs: Path | None = None) -> "Home":
        root = Path(os.environ.get("TRITFORGE_HOME") or ROOT).expanduser().resolve()
        return cls(root, logs or root / "logs")

    @property
    def build(self) -> Path:
        return self.root / "build"

    @property
    def bin(self) -> Path:
        return self.build / "bin"

    @property
    def models(self) -> Path:
        return self.root / "models"
