"""Where the project's own files are, and where its outputs go."""

import os
from dataclasses import dataclass
from pathlib import Path

from tritforge.host.outputs import VARYING_PARTS, Log, Output
from tritforge.host.platforms import HERE

# A wheel carries the checkout's folders under data/.
_PACKAGE = Path(__file__).resolve().parents[1]
INSTALLED = (_PACKAGE / "data").is_dir()
ROOT = _PACKAGE / "data" if INSTALLED else _PACKAGE.parents[1]
SHAPES = ROOT / "model_shapes"
TEMPLATES = ROOT / "templates"
NATIVE = ROOT / "native"
THIRDPARTY = ROOT / "thirdparty"
BUNDLED_MODEL = ROOT / "demo" / "tiny-ternary-chat"

PREBUILT = ROOT / "prebuilt"  # only a platform wheel has it

LIBRARY_SUFFIX = HERE.library_suffix

# All that the kernels and the engine know of each other: a header, and a file name in build/bin.
KERNEL_ABI = TEMPLATES / "tritforge_kernels.h"
KERNEL_LIBRARY = HERE.kernel_library


@dataclass(frozen=True)
class Home:
    """The folder that receives builds, models and logs: TRITFORGE_HOME, the checkout, or a data folder."""

    root: Path
    logs: Path

    @classmethod
    def find(cls, logs: Path | None = None, root: str | os.PathLike[str] | None = None) -> "Home":
        folder = users_path(root or os.environ.get("TRITFORGE_HOME") or _default_home()).resolve()
        return cls(folder, logs or folder / "logs")

    @property
    def build(self) -> Path:
        return self.root / "build"

    @property
    def bin(self) -> Path:
        return self.build / "bin"

    @property
    def lock(self) -> Path:
        return self.build / "lock"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def shapes(self) -> Path:
        return self.root / SHAPES.name

    def output(self, output: Output, part: str = "") -> Path:
        return self.root / output.value.format(part)

    def log(self, log: Log, port: int = 0) -> Path:
        return self.logs / log.value.format(port)

    def outputs(self) -> list[Path]:
        """Every output and log that exists."""
        names: list[tuple[Path, Output | Log]] = [(self.root, output) for output in Output]
        names += [(self.logs, log) for log in Log]
        return [
            path
            for folder, name in names
            for path in sorted(folder.glob(name.value.format(VARYING_PARTS.get(name))))
        ]


def users_path(text: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for ~nobody)


def long_path(path: Path) -> Path:
    """The form in which Windows takes more than 259 characters, as llama.cpp's sources need."""
    absolute = os.path.abspath(path)  # noqa: PTH100
    return Path("\\\\?\\" + absolute) if os.name == "nt" and not absolute.startswith("\\\\") else path


def program(folder: Path, name: str) -> Path:
    return folder / (name + HERE.program_suffix)


def _default_home() -> Path:
    if not INSTALLED:
        return ROOT
    import platformdirs  # a checkout's launchers get here before anything is installed

    from tritforge.host.old_home import settle_home

    old = platformdirs.user_cache_path("tritforge", appauthor=False)
    return settle_home(old, platformdirs.user_data_path("tritforge", appauthor=False))
