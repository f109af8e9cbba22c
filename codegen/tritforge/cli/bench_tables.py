"""A benchmark's figures as tables."""

from collections.abc import Sequence

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from tritforge.bench.agent_replay import Replay
from tritforge.bench.conditions import Conditions
from tritforge.bench.contest import Contest
from tritforge.bench.figures import Figure
from tritforge.bench.llama_bench import Workload
from tritforge.bench.matmuls import BASELINE, Products
from tritforge.bench.scaling import Simulation
from tritforge.bench.subjects import Subject
from tritforge.bench.tuning_gain import Change
from tritforge.cli.faults import printable
from tritforge.host.cpu import threads_in_words


def heading(conditions: Conditions, work: Workload) -> Text:
    rounds = f"{work.rounds} alternating round{'s' * (work.rounds > 1)}"
    return Text(f"{conditions}\nMedian (lowest-highest) of {rounds}; ratios are paired by round.")


def of_contest(contest: Contest) -> Group:
    baseline = next((each.name for each in contest.contestants if each.role == "baseline"), "")
    peers = [each.name for each in contest.contestants if each.role == "peer"]
    speeds = []
    for test in contest.tests:
        label = test
        for standing in contest.contestants:
            if speed := standing.tests.get(test):
                ratios: dict[str, Figure | None] = {
                    baseline: speed.to_baseline,
                    **speed.to_peers,
                    standing.name: None,
                }
                speeds.append(
                    [
                        label,
                        standing.name,
                        _spread(speed.tokens_per_second, ".1f"),
                        *(_spread(ratios.get(other), ".2f") for other in (baseline, *peers)),
                        _spread(speed.bandwidth_share, ".0%"),
                    ]
                )
                label = ""
    ratio_titles = [f"x {other}" for other in (baseline, *peers)]

    sizes = []
    for standing in contest.contestants:
        row = [standing.name, "?", "?", "?", "?"]
        if file := standing.file:
            row[1:3] = "+".join(file.weight_types), file.head_type or ""
            row[3:5] = _megabytes(file.file_bytes), _megabytes(file.bytes_per_token)
        sizes.append([*row, _megabytes(standing.peak_resident_bytes.median)])

    return Group(
        _title(contest.name + ", random weights" * contest.random_weights, contest.read_bytes_per_second),
        _table(["Test", "Contestant"], ["Tokens/s", *ratio_titles, "Of bandwidth"], speeds),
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
            "" if product.layout == BASELINE else _spread(product.to_baseline, ".2f"),
            _spread(product.bandwidth_share, ".0%"),
        ]
        for product in model.products
    ]
    figures = ["Microseconds", "GMAC/s", f"x {BASELINE}", "Of bandwidth"]
    table = _table(["Tokens", "Matrix", "Kernel"], figures, rows)
    return Group(_title(model.name, model.read_bytes_per_second), table)


def of_simulation(model: Simulation) -> Group:
    rows = [
        [
            str(product.tokens),
            product.shape,
            product.layout,
            f"{product.one_thread_seconds.median * 1e6:,.1f}",
            *(_spread(share.of_perfect, ".2f") for share in product.shares),
        ]
        for product in model.products
    ]
    counts = [threads_in_words(share.threads) for share in model.products[0].shares]
    return Group(
        _title(model.name, None),
        _table(["Tokens", "Matrix", "Layout"], ["Microseconds on one", *counts], rows),
        Text(
            "These shares of perfect scaling are simulated, and leave out barriers and the limits of memory."
        ),
    )


def of_changes(subject: Subject, changes: Sequence[Change]) -> Group:
    rows = [
        [
            c.layout,
            c.test,
            _spread(c.before, ".1f"),
            _spread(c.after, ".1f"),
            _spread(c.after.over(c.before), ".2f"),
        ]
        for c in changes
    ]
    name = f"{subject.name}, random weights" if subject.random_weights else subject.name
    return Group(_title(name, None), _table(["Kernels", "Test"], ["Tokens/s before", "After", "Ratio"], rows))


def of_replay(replay: Replay) -> Group:
    rows, total, remarks = [], replay.total, []
    for cost in (*replay.requests, total):
        counts = cost.prompt_tokens, cost.new_tokens, cost.computed_tokens, cost.answer_tokens
        rows.append([cost.name, *("" if n is None else f"{n:,}" for n in counts), f"{cost.seconds:,.2f}"])
    if total.new_tokens and total.computed_tokens is not None:
        ratio = total.computed_tokens / total.new_tokens
        remarks.append(f"The server computed {ratio:.2f}x the tokens that no earlier prompt held.")
    if starts := replay.start_seconds:
        remarks.append(f"Its {len(starts)} starts took another {sum(starts):,.1f} s.")
    return Group(
        _title(f"{replay.model} at {replay.url}", None),
        _table(["Request"], ["Prompt", "New", "Computed", "Answer", "Seconds"], rows),
        *map(Text, remarks),
        *(Text(f"Note: {note}") for note in replay.notes),
    )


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
