"""How fast this machine runs each layout. Every run asks, so the timing, which needs NumPy, is in race.py."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tritforge.formats.layouts import Rivals
from tritforge.host import advice
from tritforge.host.commands import run_logged
from tritforge.host.cpu import cpu_name, cpu_signature, usable_threads
from tritforge.host.files import digest, write_if_changed
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.kernels.installed import templates_digest

TIME_SHARES = {1: 0.55, 4: 0.15, 16: 0.05, 256: 0.25}
"""By the tokens in a batch: generation, drafts and parallel requests, long drafts, and prompts."""

_TIE = 1.02  # so much more time is worth a sixth less memory


@dataclass(frozen=True)
class Speeds:
    """With all threads, and with weights that come from memory."""

    read_bytes: float  # in a second
    weights: Mapping[str, float]  # in a second, for one token, by layout; empty if there were no kernels
    # For each compact layout, its time over its wide rival's, for each batch size of TIME_SHARES.
    ratios: Mapping[str, Mapping[int, float]]

    def winner(self, rivals: Rivals) -> str:
        ratios = self.ratios.get(rivals.compact, {})
        cost = sum(share * ratios.get(tokens, 1) for tokens, share in TIME_SHARES.items())
        return rivals.compact if cost <= _TIE else rivals.wide


def recall_speeds(home: Home, isa: str | None, threads: int) -> Speeds | None:
    return _read(_record(home, isa, threads))


def ensure_speeds(
    home: Home, library: Path | None, isa: str | None, threads: int, reporter: Reporter, again: bool = False
) -> Speeds | None:
    """Measured once, in a few seconds. None where the result could not be kept, or each run would measure.

    If it is measured `again`, the faster result is kept, since other programs can only slow one down.
    """
    record = _record(home, isa, threads)
    if (known := _read(record)) and not again:
        return known
    with suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(record.parent, os.W_OK):
        return known
    # In a process of its own, which gives its memory back and leaves the library free to be replaced.
    command = [sys.executable, "-m", "tritforge.kernels.race", str(_at_once(threads))]
    with reporter.step("Measuring this machine's speed"):
        output = run_logged(
            [*command, library.absolute()] if library else command,
            home.log(Log.TUNING),
            "this machine's speed could not be measured",
            remedy=f"close other programs and try again, or run {advice.command('doctor')}",
            cwd=Path(__file__).parents[2],
        )
    found = output.splitlines()[-1]
    if not known or json.loads(found)["read_bytes"] > known.read_bytes:
        write_if_changed(record, found)
    return _read(record)


def forget_speeds(home: Home) -> None:
    for record in home.output(Output.TUNING).glob("speeds-*.json"):
        record.unlink(missing_ok=True)


def _at_once(threads: int) -> int:
    """The threads spin as they wait for each other, so more than can run would time only the scheduler."""
    return min(threads, usable_threads())


def _record(home: Home, isa: str | None, threads: int) -> Path:
    key = digest(cpu_name(), cpu_signature(), isa, _at_once(threads), templates_digest())
    return home.output(Output.TUNING) / f"speeds-{key}.json"


def _read(record: Path) -> Speeds | None:
    try:
        found = json.loads(record.read_bytes())
        speeds = Speeds(
            float(found["read_bytes"]),
            {layout: float(rate) for layout, rate in found["weights"].items()},
            {
                layout: {tokens: float(ratios[str(tokens)]) for tokens in TIME_SHARES}
                for layout, ratios in found["ratios"].items()
            },
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # as good as none
        return None
    return speeds if all(rate > 0 for rate in (speeds.read_bytes, *speeds.weights.values())) else None
