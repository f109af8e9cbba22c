"""How many threads a model runs on when the user does not say."""

import json
from pathlib import Path
from typing import NamedTuple

from tritforge.host.cpu import cpu_name, cpu_signature, fast_cores, usable_threads
from tritforge.host.files import digest, write_if_changed
from tritforge.host.outputs import Output
from tritforge.host.paths import Home


class Threads(NamedTuple):
    generation: int
    prompts: int


def default_threads(home: Home) -> Threads:
    """Those that `tune` found on this machine, and otherwise one for each fast core."""
    try:
        generation, prompts = map(int, json.loads(_record(home).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # a damaged record is as good as none
        generation = prompts = fast_cores()
    return Threads(generation, prompts)


def remember_threads(home: Home, threads: Threads) -> None:
    write_if_changed(_record(home), json.dumps(threads))


def _record(home: Home) -> Path:
    machine = digest(cpu_name(), cpu_signature(), fast_cores(), usable_threads())
    return home.output(Output.TUNING) / f"threads-{machine}.json"


def chosen_threads(home: Home, given: int | None) -> Threads:
    return Threads(given, given) if given else default_threads(home)
