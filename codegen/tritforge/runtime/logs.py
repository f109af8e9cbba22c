"""Reading llama.cpp's log, which is kept out of the user's way."""

import re
from collections.abc import Sequence
from pathlib import Path

from tritforge.errors import EngineError
from tritforge.host.commands import ending
from tritforge.host.network import Address
from tritforge.host.progress import Reporter
from tritforge.runtime.rpc import check_workers

QUIET_ABORTS = {"GGML_NO_BACKTRACE": "1"}  # or an abort starts a debugger

_NOTICE = re.compile(r"\bW tritforge: (.*)")  # a line that our own C++ means for the user
_ERROR = re.compile(r"^(?:[\d.]+ E |error: |(?=error\b)|\S+:\d+: )(?:\w+: |srv +\w+: )?(\S.*)")
_KILLED = -9


def pass_on_notice(line: str, reporter: Reporter) -> None:
    if notice := _NOTICE.search(line):
        reporter.warn(notice[1])


def failure(status: int, log: Sequence[str], path: Path, workers: Sequence[Address] = ()) -> EngineError:
    """Why a tool ended with this status. `log` is empty if the user has seen it, and else is in `path`."""
    try:
        check_workers(workers)  # llama.cpp does not say which one it lost
    except EngineError as lost:
        return EngineError(f"the run has stopped: {lost}")

    cause = next((found[1] for line in log if (found := _ERROR.match(line))), ending(status))
    if status == _KILLED:
        cause += ", probably for want of memory; lower -c or choose a smaller model"
    if any("failed to initialize chat template" in line for line in log):
        cause = f"it cannot read this model's chat template ({cause}); give one with -- --chat-template-file"
    if not log:
        return EngineError(f"llama.cpp failed: {cause}")
    return EngineError(f"llama.cpp failed: {cause} (log: {path})", "".join(log[-12:]).rstrip())
