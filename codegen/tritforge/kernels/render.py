"""From a plan to C sources. Only checked numbers and our own names reach a template."""

from dataclasses import asdict
from pathlib import Path

import jinja2

from tritforge.errors import BuildError
from tritforge.host.files import write_if_changed
from tritforge.host.paths import TEMPLATES
from tritforge.kernels.plan import Kernel, Plan
from tritforge.shapes.tiles import LAYOUTS
from tritforge.targets import ISAS

_MARK = "// Generated from templates/"
# Version 0.1.0 exported these under other paths. Left beside today's, they would define everything twice.
_MOVED = (
    *("activations.c", "avx2.h", "common.h", "library.h", "product.c"),
    *("i2_s/i2_s.h", "i2_s/in_place.c", "i2_s/layout.c", "tl/layout.c", "tl/tl.h"),
)


def render(plan: Plan) -> dict[str, str]:
    """Every source of the library, by its relative path."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

    def expand(template: str, **values: object) -> str:
        text = environment.get_template(template).render(values).lstrip()
        return f"{_MARK}{template}; edit that.\n{text}"

    sources = {name: expand(name) for name in environment.list_templates(["c", "h"])}
    sources["library.c"] = expand("common/library.c.j2", plan=plan, layouts=LAYOUTS)
    for kernel in plan.kernels:
        family = "groups" if kernel.in_groups else "i2_s"
        sources[f"{kernel.name}.c"] = expand(
            f"matmul/{_template_of(kernel, family)}",
            name=kernel.name,
            loops=f"matmul/{family}/kernel.c.j2",
            vector_bytes=ISAS[kernel.isa].vector_bytes,
            **asdict(kernel),
        )
    return sources


def _template_of(kernel: Kernel, family: str) -> str:
    if kernel.token_tables:
        return f"{family}/token_tables.c.j2"
    return "groups/look_up.c.j2" if kernel.looks_up_nibbles else ISAS[kernel.isa].template(kernel.layout).path


def write_sources(sources: dict[str, str], folder: Path) -> None:
    for name, text in sources.items():
        write_if_changed(folder / name, text)


def export_sources(sources: dict[str, str], folder: Path) -> None:
    """Write into a user's folder: replace an earlier export's kernels, and nothing else."""
    for name in sources:
        if (folder / name).exists() and not _is_generated(folder / name):
            raise BuildError(
                f"{folder / name} was not generated, and would be overwritten", remedy="give another folder"
            )
    for earlier in (*folder.glob("*__*.c"), *(folder / name for name in _MOVED)):
        if earlier.name not in sources and earlier.is_file() and _is_generated(earlier):
            earlier.unlink()
    write_sources(sources, folder)


def _is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(_MARK.encode())
