"""From a plan to C sources. Only checked numbers and our own names reach a template."""

from pathlib import Path

import jinja2

from tritforge.errors import BuildError
from tritforge.formats.layouts import LAYOUT_BY_NAME
from tritforge.host.files import write_if_changed
from tritforge.host.paths import TEMPLATES
from tritforge.kernels.plan import Plan
from tritforge.shapes.tiles import DIRECT
from tritforge.targets import ISAS

_MARK = "// Generated from templates/"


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
    sources["library.c"] = expand("common/library.c.j2", plan=plan)
    for kernel in plan.kernels:
        sources[f"{kernel.name}.c"] = expand(
            f"matmul/{kernel.template}",
            name=kernel.name,
            scaled=kernel.in_groups,
            direct=kernel.method == DIRECT,
            layout=LAYOUT_BY_NAME[kernel.layout],
            isa=ISAS[kernel.isa],
            rows=kernel.rows,
            tokens=kernel.tokens,
            live_tables=kernel.live_tables,
        )

    isa = plan.isa
    sources[f"head__{isa.name}.c"] = expand("head/kernel.c.j2", isa=isa)
    for depth in (*plan.head_sizes, "any"):
        name = f"attention_{depth}__{isa.name}"
        sources[f"{name}.c"] = expand("attention/kernel.c.j2", name=name, depth=depth, isa=isa)
    for size in (*plan.state_sizes, "any"):
        name = f"delta_net_{size}__{isa.name}"
        sources[f"{name}.c"] = expand("delta_net/kernel.c.j2", name=name, size=size)
    return sources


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
    folders = {(folder / name).parent for name in sources}
    for earlier in [path for each in folders for path in each.glob("*.[ch]") if path.is_file()]:
        if earlier.relative_to(folder).as_posix() not in sources and _is_generated(earlier):
            earlier.unlink()
    write_sources(sources, folder)


def _is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(_MARK.encode())
