"""Whole models: our kernels, the baseline and any peers, run in alternating rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tritforge.bench.errors import BenchError
from tritforge.bench.figures import Figure, alternating
from tritforge.bench.llama_bench import Dialect, Run, Trial, Workload, ask_dialect, run_once
from tritforge.bench.peers import MODEL_FLAGS, Peer
from tritforge.bench.subjects import BASELINE, QUANTS, Files, Subject, prepare_files
from tritforge.bench.traffic import BANDWIDTH_TOOL, Contents, contents_of, read_bandwidth
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.outputs import Log
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.host.progress import Reporter
from tritforge.kernels.binding import KernelLibrary
from tritforge.shapes.tiles import LAYOUTS

TOOLS = ("llama-bench", BANDWIDTH_TOOL)

_SAME_SIZE = 0.01  # forks add a few scales to the same model
_UNSTEADY = 2  # the fastest round over the slowest


@dataclass(frozen=True)
class Entry:
    name: str
    role: str  # "ours", "baseline" or "peer"
    command: list[str]
    dialect: Dialect


@dataclass(frozen=True)
class Speed:
    tokens_per_second: Figure
    to_baseline: Figure | None
    to_fastest_peer: Figure | None
    bandwidth_share: Figure | None  # of generation only


@dataclass(frozen=True)
class Standing:
    name: str
    role: str
    command: list[str]
    file: Contents | None  # None where a peer's file cannot be read
    peak_resident_bytes: Figure
    tests: dict[str, Speed]


@dataclass(frozen=True)
class Contest:
    name: str
    random_weights: bool
    tests: list[str]
    read_bytes_per_second: Figure | None
    fastest_peer: dict[str, str]  # by test
    contestants: list[Standing]
    notes: list[str]


def check_peers(peers: Sequence[Peer], subjects: Sequence[Subject], work: Workload) -> dict[Peer, Dialect]:
    """Refuse, before anything slow, a peer that cannot take part."""
    dialects = {}
    for peer in peers:
        if [other.name for other in peers].count(peer.name) > 1:
            raise BenchError(f"two peers are named {peer.name}", remedy="rename one")
        if len(subjects) > 1 and not peer.placeholders:
            raise BenchError(
                f"the peer {peer.name} would run one file against several models",
                remedy="put {name} in its -m",
            )
        dialects[peer] = ask_dialect(peer.name, peer.words)
        if not dialects[peer].trials(work):
            raise BenchError(
                f"the peer {peer.name} has no -d and can run no test at a depth", remedy="leave it out"
            )
    return dialects


def run_contests(
    home: Home,
    subjects: Sequence[Subject],
    quants: Sequence[str],
    peers: Mapping[Peer, Dialect],
    embd_type: str | None,
    work: Workload,
    reporter: Reporter,
) -> list[Contest]:
    log = home.log(Log.BENCH)
    log.unlink(missing_ok=True)
    needed = [
        quant for quant in QUANTS if quant in quants or any(quant in peer.placeholders for peer in peers)
    ]
    # Every file first, so that a full disk does not end an hour of measuring.
    files = [prepare_files(home, subject, needed, embd_type, reporter) for subject in subjects]
    entries = [_entries(home, *pair, quants, peers) for pair in zip(subjects, files, strict=True)]

    library, contests = KernelLibrary(home.bin / KERNEL_LIBRARY), []
    for subject, own_files, own_entries in zip(subjects, files, entries, strict=True):
        runs, bandwidth = _measure(home, subject, own_entries, work, log, reporter)
        contents = {entry.name: _contents(entry, library) for entry in own_entries}
        fastest, standings = rank(own_entries, runs, contents, bandwidth, work)
        tests = [str(trial) for trial in work.trials()]
        notes = own_files.notes + _caveats(standings, tests)
        random_weights = not isinstance(subject.source, Path)
        contests.append(Contest(subject.name, random_weights, tests, bandwidth, fastest, standings, notes))
    return contests


def _entries(
    home: Home, subject: Subject, files: Files, quants: Sequence[str], peers: Mapping[Peer, Dialect]
) -> list[Entry]:
    entries = [
        Entry(
            quant,
            "baseline" if quant == BASELINE else "ours",
            [str(home.bin / "llama-bench"), "-m", str(file)],
            Dialect(),
        )
        for quant, file in files.by_quant.items()
        if quant in quants
    ]
    for peer, dialect in peers.items():
        if BASELINE in peer.placeholders and BASELINE not in files.by_quant:
            raise BenchError(
                f"the peer {peer.name} needs a {BASELINE} file, which {subject.name} cannot have",
                "\n".join(files.notes),
                remedy="put -m FILE in its command",
            )
        entries.append(Entry(peer.name, "peer", peer.command(subject.name, files.by_quant), dialect))
    return entries


def _measure(
    home: Home, subject: Subject, entries: list[Entry], work: Workload, log: Path, reporter: Reporter
) -> tuple[dict[str, list[Run]], Figure | None]:
    runs: dict[str, list[Run]] = {entry.name: [] for entry in entries}
    bandwidths = []
    # The plain read takes its turn like a contestant, so that it meets the same neighbours on the machine.
    turns = alternating([None, *entries] if work.generated else [*entries], work.rounds)
    with reporter.step(f"Measuring {subject.name}") as advance:
        for done, entry in enumerate(turns, 1):
            if entry is None:
                bandwidths.append(read_bandwidth(home, work.threads, log))
            else:
                runs[entry.name].append(run_once(entry.name, entry.command, entry.dialect, work, log))
            advance(done, len(turns))
    return runs, Figure.of(bandwidths) if bandwidths else None


def _contents(entry: Entry, library: KernelLibrary) -> Contents | None:
    # From the command, because llama-bench garbles the names in its JSON unless they are ASCII.
    files = [word for flag, word in pairwise(entry.command) if flag in MODEL_FLAGS]
    path = Path(files[-1] if files else "")
    if entry.role != "peer":
        layout = entry.name if entry.name in LAYOUTS else None
        return contents_of(read_header(path), library, layout)
    try:
        return contents_of(read_header(path), library, None)
    except (ModelError, OSError):  # in a container, or in a format of the peer's own
        return None


def rank(
    entries: Sequence[Entry],
    runs: Mapping[str, Sequence[Run]],
    contents: Mapping[str, Contents | None],
    bandwidth: Figure | None,
    work: Workload,
) -> tuple[dict[str, str], list[Standing]]:
    """The fastest peer of each test, by its median, and everybody's figures."""
    speeds = {
        trial: {
            name: Figure.of(run.speeds[trial] for run in own)
            for name, own in runs.items()
            if trial in own[0].speeds
        }
        for trial in work.trials()
    }
    peers = [entry.name for entry in entries if entry.role == "peer"]
    fastest = {
        trial: max(medians, key=medians.__getitem__)
        for trial, figures in speeds.items()
        if (medians := {name: figures[name].median for name in peers if name in figures})
    }

    def speed(name: str, trial: Trial) -> Speed:
        figures, file = speeds[trial], contents[name]
        own = figures[name]
        return Speed(
            own,
            own.over(figures[BASELINE]) if BASELINE in figures else None,
            own.over(figures[fastest[trial]]) if trial in fastest else None,
            own.times(file.bytes_per_token).over(bandwidth)
            if trial.kind == "tg" and file and bandwidth
            else None,
        )

    return {str(trial): name for trial, name in fastest.items()}, [
        Standing(
            entry.name,
            entry.role,
            [*entry.command, *entry.dialect.arguments(work)],
            contents[entry.name],
            Figure.of(run.peak_bytes for run in runs[entry.name]),
            {str(trial): speed(entry.name, trial) for trial in speeds if entry.name in speeds[trial]},
        )
        for entry in entries
    ]


def _caveats(standings: Sequence[Standing], tests: Sequence[str]) -> list[str]:
    """Whatever makes a comparison less than like for like."""
    notes, first = [], standings[0]
    for standing in standings:
        name, file = standing.name, standing.file
        if missing := [test for test in tests if test not in standing.tests]:
            notes.append(
                f"{name} has no -d, so it generates after a prompt (-gp) and skips {', '.join(missing)}."
            )
        if file is None or first.file is None:
            notes.append(f"{name}'s file could not be read, so its size and head type are not checked.")
            continue
        if file.head_type != first.file.head_type:
            notes.append(f"{name}'s head is {file.head_type}, but {first.name}'s is {first.file.head_type}.")
        if abs(file.parameters / first.file.parameters - 1) > _SAME_SIZE:
            notes.append(
                f"{name}'s model has {file.parameters:,} parameters, "
                f"but {first.name}'s has {first.file.parameters:,}."
            )
        if standing.role == "baseline" and file.weight_types != ["TQ2_0"]:
            notes.append(
                f"{name} holds {', '.join(file.weight_types)}, as TQ2_0 needs rows of 256-weight blocks."
            )
        if any(
            speed.bandwidth_share and speed.bandwidth_share.median > 1 for speed in standing.tests.values()
        ):
            notes.append(f"{name} outruns a plain read: its weights fit the caches, or the machine was busy.")
    rates = [speed.tokens_per_second for standing in standings for speed in standing.tests.values()]
    if any(rate.high > _UNSTEADY * rate.low for rate in rates):
        notes.append(
            f"Some rounds differ over {_UNSTEADY}x: stop other programs, or raise -r for short tests."
        )
    return notes
