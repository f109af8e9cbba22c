"""The figures as bar charts: a bar is a median, and its whisker spans the rounds."""

import io
import math
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tritforge.bench.conditions import Conditions
from tritforge.bench.contest import Contest
from tritforge.bench.errors import BenchError
from tritforge.bench.figures import Figure
from tritforge.bench.matmuls import Products

_FORMATS = (".png", ".svg", ".pdf")
_MOST_COLUMNS = 3


@dataclass
class _Panel:
    title: str
    unit: str
    groups: dict[str, dict[str, Figure]] = field(default_factory=dict)  # by place on the axis, then by colour


def check_plot(path: Path) -> None:
    """Raise now whatever would otherwise be raised after the measuring."""
    if path.suffix.lower() not in _FORMATS:
        raise BenchError(
            f"{path} is no kind of plot", remedy=f"end its name with one of {', '.join(_FORMATS)}"
        )
    if path.is_dir() or not path.parent.is_dir():
        raise BenchError(f"{path} cannot be written", remedy="name a file in a folder that exists")
    try:
        import matplotlib.figure  # noqa: F401
    except ImportError:
        install = shlex.join([sys.executable, "-m", "pip", "install", "matplotlib"])
        raise BenchError("--plot needs matplotlib", remedy=f"install it with `{install}`") from None


def plot_contests(path: Path, contests: Sequence[Contest], conditions: Conditions) -> None:
    """One model is shown by its speed. Several are shown by time, which should grow as their size does."""
    by_time = len(contests) > 1
    unit = "ms per token (lower is better)" if by_time else "tokens/s (higher is better)"
    panels = {test: _Panel(test, unit) for contest in contests for test in contest.tests}
    memory = _Panel("peak resident memory", "GB")
    for contest in sorted(contests, key=_parameters):
        label = f"{contest.name}\n{_parameters(contest) / 1e9:.2g} B"
        for standing in contest.contestants:
            memory.groups.setdefault(label, {})[standing.name] = standing.peak_resident_bytes.times(1e-9)
            for test, speed in standing.tests.items():
                rate = speed.tokens_per_second
                shown = Figure.of(1e3 / each for each in rate.rounds) if by_time else rate
                panels[test].groups.setdefault(label, {})[standing.name] = shown

    files = [standing.file for contest in contests for standing in contest.contestants if standing.file]
    heads = sorted({file.head_type for file in files if file.head_type})
    caption = f"{conditions}, {'/'.join(heads)} head" if heads else str(conditions)
    caption += ", random weights" if all(contest.random_weights for contest in contests) else ""
    _draw(path, [*panels.values(), memory], caption)


def plot_products(path: Path, models: Sequence[Products], conditions: Conditions) -> None:
    panels: dict[str, _Panel] = {}
    for model in models:
        for product in model.products:
            title = f"{model.name}, batch of {product.tokens}"
            groups = panels.setdefault(title, _Panel(title, "GMAC/s (higher is better)")).groups
            groups.setdefault(product.shape, {})[product.layout] = product.gmacs_per_second
    _draw(path, list(panels.values()), str(conditions))


def _parameters(contest: Contest) -> int:
    return next(standing.file.parameters for standing in contest.contestants if standing.file)


def _draw(path: Path, panels: Sequence[_Panel], caption: str) -> None:
    import matplotlib.figure
    from matplotlib.patches import Patch

    names = list(dict.fromkeys(name for panel in panels for bars in panel.groups.values() for name in bars))
    places = max(len(panel.groups) for panel in panels)
    rows = math.ceil(len(panels) / max(1, _MOST_COLUMNS - places // 2))
    columns, width = math.ceil(len(panels) / rows), 0.8 / len(names)
    size = (max(9, 1.3 * places * columns), 2.9 * rows + 0.8)
    page = matplotlib.figure.Figure(size, layout="constrained")
    for number, panel in enumerate(panels, 1):
        axes = page.add_subplot(rows, columns, number, ylabel=panel.unit, title=panel.title)
        for place, bars in enumerate(panel.groups.values()):
            for name, figure in bars.items():
                index = names.index(name)
                drawn = axes.bar(
                    place - 0.4 + (index + 0.5) * width,
                    figure.median,
                    width * 0.92,
                    yerr=[[figure.median - figure.low], [figure.high - figure.median]],
                    color=f"C{index}",
                    error_kw={"linewidth": 0.8},
                )
                axes.bar_label(drawn, [f"{float(f'{figure.median:.3g}'):g}"], fontsize=7, padding=1)
        axes.set_xticks(range(len(panel.groups)), list(panel.groups), fontsize=8, parse_math=False)
        axes.margins(y=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    page.suptitle(caption, fontsize=10, parse_math=False)
    keys = [Patch(color=f"C{index}") for index in range(len(names))]
    page.legend(keys, names, loc="outside lower center", ncols=len(names), frameon=False)

    image = io.BytesIO()
    page.savefig(image, format=path.suffix[1:].lower(), dpi=130)
    path.write_bytes(image.getvalue())
