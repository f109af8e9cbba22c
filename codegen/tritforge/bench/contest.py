"""Whole models: our kernels, the baseline and any peers, run in alternating rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from tritforge.bench.errors import BenchError
from tritforge.bench.figures import Figure, alternating
from tritforge.bench.files import Files, prepare_files
from tritforge.bench.lineup import Lineup, lacks_file
from tritforge.bench.llama_bench import Dialect, Run, Trial, Workload, ask_dialect, run_once
from tritforge.bench.peers import MODEL_FLAGS, Peer
from tritforge.bench.subjects import STOCK_TYPE, Subject
from tritforge.bench.traffic import BANDWIDTH_TOOL, Contents, contents_of, read_bandwidth
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.outputs import Log
from tritforge.host.paths import KERNEL_LIBRARY, Home, program
from tritforge.host.progress import Reporter
from tritforge.kernels.binding import KernelLibrary

TOOLS = ("llama-bench", BANDWIDTH_TOOL)

_STOCK_KERNELS = {"TRITFORGE_STOCK_KERNELS": "1"}  # or our build would run TQ2_0 on our kernels too
_SAME_SIZE = 0.01  # forks add a few scales to the same model
_UNSTEADY = 2  # the fastest round over the slowest


@dataclass(frozen=True)
class Entry:
    name: str
    role: str  # "ours", "baseline" or "peer"
    command: list[str]
    dialect: Dialect
    environment: dict[str, str] = field(default_factory=dict)  # what it adds to ours


@dataclass(frozen=True)
class Speed:
    tokens_per_second: Figure
    to_baseline: Figure | None
    to_fastest_peer: Figure | None
    bandwidth_share: Figure | None  # of generation only
    to_peers: dict[str, Figure]


@dataclass(frozen=True)
class Standing:
    name: str
    role: str
    command: list[str]
    environment: dict[str, str]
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


def check_peers(peers: Sequence[Peer], subjects: Sequence[Subject], work: Workload) -> dict[str, Dialect]:
    """Refuse, before anything slow, a peer that cannot take part."""
    dialects = {}
    for peer in peers:
        if [other.name for other in peers].count(peer.name) > 1:
            raise BenchError(f"two peers are named {peer.name}", remedy="rename one")
        if len(subjects) > 1 and peer.names_a_file and not peer.placeholders:
            raise BenchError(
                f"the peer {peer.name} would run one file against several models",
                remedy="put {name} in its -m",
            )
        dialects[peer.name] = ask_dialect(peer.name, peer.words)
        if not dialects[peer.name].trials(work):
            raise BenchError(
                f"the peer {peer.name} has no -d and can run no test at a depth", remedy="leave it out"
            )
    return dialects


def run_contests(
    home: Home,
    lineups: Sequence[Lineup],
    dialects: Mapping[str, Dialect],
    embd_type: str | None,
    reporter: Reporter,
) -> list[Contest]:
    log = home.log(Log.BENCH)
    log.unlink(missing_ok=True)
    # Every file first, so that a full disk does not end an hour of measuring.
    files = [prepare_files(home, lineup.subject, lineup.needed, embd_type, reporter) for lineup in lineups]
    entries = [_entries(home, *pair, dialects) for pair in zip(lineups, files, strict=True)]

    library, contests = KernelLibrary(home.bin / KERNEL_LIBRARY), []
    for lineup, own_files, own_entries in zip(lineups, files, entries, strict=True):
        subject, work = lineup.subject, lineup.work
        runs, bandwidth = _measure(home, subject, own_entries, work, log, reporter)
        contents = {entry.name: _contents(entry, library) for entry in own_entries}
        fastest, standings = rank(own_entries, runs, contents, bandwidth, work)
        tests = [str(trial) for trial in work.trials()]
        notes = lineup.notes + own_files.notes + _caveats(standings, tests)
        contests.append(
            Contest(subject.name, subject.random_weights, tests, bandwidth, fastest, standings, notes)
        )
    return contests


def _entries(home: Home, lineup: Lineup, files: Files, dialects: Mapping[str, Dialect]) -> list[Entry]:
    subject, entries = lineup.subject, []
    mode = ["-embd", "1"] if subject.model.architecture.embeds else []
    for quant, file in files.by_quant.items():
        if quant in lineup.quants:
            role = "baseline" if quant == subject.baseline else "ours"
            environment = _STOCK_KERNELS if quant == subject.baseline == STOCK_TYPE else {}
            command = [str(program(home.bin, "llama-bench")), "-m", str(file), *mode]
            entries.append(Entry(quant, role, command, Dialect(), environment))
    for peer in lineup.peers:
        if missing := sorted(peer.placeholders - {"name", *files.by_quant}):
            raise lacks_file(peer, subject, missing[0], "\n".join(files.notes))
        command = peer.command(subject.name, files.by_quant)
        command += [] if {"-embd", "--embeddings"} & set(command) else mode
        entries.append(Entry(peer.name, "peer", command, dialects[peer.name]))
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
                run = run_once(entry.name, entry.command, entry.dialect, work, log, entry.environment)
                runs[entry.name].append(run)
            advance(done, len(turns))
    return runs, Figure.of(bandwidths) if bandwidths else None


def _contents(entry: Entry, library: KernelLibrary) -> Contents | None:
    # From the command, because llama-bench garbles the names in its JSON unless they are ASCII.
    files = [word for flag, word in pairwise(entry.command) if flag in MODEL_FLAGS]
    path = Path(files[-1] if files else "")
    if entry.role != "peer":
        return contents_of(
            read_header(path), None if entry.environment == _STOCK_KERNELS else library, entry.name
        )
    try:
        return contents_of(read_header(path), None)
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
    baseline = next((entry.name for entry in entries if entry.role == "baseline"), "")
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
            own.over(figures[baseline]) if baseline in figures else None,
            own.over(figures[fastest[trial]]) if trial in fastest else None,
            own.times(file.bytes_per_token).over(bandwidth)
            if trial.kind == "tg" and file and bandwidth
            else None,
            {peer: own.over(figures[peer]) for peer in peers if peer in figures},
        )

    return {str(trial): name for trial, name in fastest.items()}, [
        Standing(
            entry.name,
            entry.role,
            [*entry.command, *entry.dialect.arguments(work)],
            entry.environment,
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
        # A low-bit head goes with the layers, and holds the same weights in any of their types.
        heads = {str(each.head_type).lower() for each in (file, first.file)}
        if len(heads) > 1 and not heads <= FORMATS.keys():
            notes.append(f"{name}'s head is {file.head_type}, but {first.name}'s is {first.file.head_type}.")
        if abs(file.parameters / first.file.parameters - 1) > _SAME_SIZE:
            notes.append(
                f"{name}'s model has {file.parameters:,} parameters, "
                f"but {first.name}'s has {first.file.parameters:,}."
            )
        if standing.role != "peer" and name in FORMATS and file.weight_types != [name.upper()]:
            notes.append(
                f"{name} holds {', '.join(file.weight_types)}, and {name.upper()} needs rows of "
                f"{FORMATS[name].block_weights}-weight blocks."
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
