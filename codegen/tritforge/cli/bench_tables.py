"""A benchmark's figures as tables."""

from collections.abc import Sequence

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from tritforge.bench.conditions import Conditions
from tritforge.bench.contest import Contest
from tritforge.bench.figures import Figure
from tritforge.bench.llama_bench import Workload
from tritforge.bench.matmuls import Products
from tritforge.bench.subjects import BASELINE
from tritforge.cli.faults import printable


def heading(conditions: Conditions, work: Workload) -> Text:
    rounds = f"{work.rounds} alternating round{'s' * (work.rounds > 1)}"
    return Text(f"{conditions}\nMedian (lowest-highest) of {rounds}; ratios are paired by round.")


def of_contest(contest: Contest) -> Group:
    speeds = []
    for test in contest.tests:
        label = test
        for standing in contest.contestants:
            if speed := standing.tests.get(test):
                to_peer = _spread(speed.to_fastest_peer, ".2f")
                speeds.append(
                    [
                        label,
                        standing.name,
                        _spread(speed.tokens_per_second, ".1f"),
                        "" if standing.name == BASELINE else _spread(speed.to_baseline, ".2f"),
                        "fastest peer" if standing.name == contest.fastest_peer.get(test) else to_peer,
                        _spread(speed.bandwidth_share, ".0%"),
                    ]
                )
                label = ""

    sizes = []
    for standing in contest.contestants:
        row = [standing.name, "?", "?", "?", "?"]
        if file := standing.file:
            row[1:3] = "+".join(file.weight_types), str(file.head_type)
            row[3:5] = _megabytes(file.file_bytes), _megabytes(file.bytes_per_token)
        sizes.append([*row, _megabytes(standing.peak_resident_bytes.median)])

    return Group(
        _title(contest.name + ", random weights" * contest.random_weights, contest.read_bytes_per_second),
        _table(
            ["Test", "Contestant"], ["Tokens/s", f"x {BASELINE}", "x fastest peer", "Of bandwidth"], speeds
        ),
        Text(),
        _table(["Contestant", "Weights", "Head"], ["File MB", "MB read a token", "Peak resident MB"], sizes),
        *(Text(f"Note: {printable(note)}") for note in contest.notes),
    )


def of_products(model: Products) -> Group:
    rows = [
        [
            str(product.tokens),
            product.shape,
            product.kernel,
            f"{product.seconds.median * 1e6:,.1f}",
            _spread(product.gmacs_per_second, ".0f"),
            _spread(product.bandwidth_share, ".0%"),
        ]
        for product in model.products
    ]
    table = _table(["Tokens", "Matrix", "Kernel"], ["Microseconds", "GMAC/s", "Of bandwidth"], rows)
    return Group(_title(model.name, model.read_bytes_per_second), table)


def _title(name: str, bandwidth: Figure | None) -> Text:
    read = f"; memory reads at {_spread(bandwidth.times(1e-9), '.1f')} GB/s" if bandwidth else ""
    return Text.assemble("\n", (printable(name), "bold"), read)


def _table(labels: Sequence[str], figures: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Without the columns that would be empty."""
    columns = [
        Column(header, justify="left" if header in labels else "right", overflow="fold")
        for header in (*labels, *figures)
    ]
    used = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    table = Table(*(columns[index] for index in used), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(row[index]) for index in used))
    return table


def _spread(figure: Figure | None, style: str) -> str:
    return f"{figure.median:{style}} ({figure.low:{style}}-{figure.high:{style}})" if figure else ""


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f}"
