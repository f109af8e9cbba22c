"""Reading llama.cpp's log, which is kept out of the user's way."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tritforge.errors import BLOCKED_CODES, EngineError, blocked_by_windows
from tritforge.host import advice
from tritforge.host.commands import ending
from tritforge.host.files import open_log
from tritforge.runtime.refusals import LOADING, Code, find_refusal
from tritforge.runtime.rpc import check_workers
from tritforge.runtime.run import Run

QUIET_ABORTS = {"GGML_NO_BACKTRACE": "1"}  # or an abort starts a debugger

# Where an entry starts: some of llama.cpp's lack their newline, and an abort may break into one.
_ENTRY = re.compile(r"(?<!\d)(?=\d+\.\d\d\.\d{3}\.\d{3} )")
_ERROR = re.compile(r"(?:[\d.]+ )?(?:E |error: |(?=error\b)|\S+:\d+: )(?:\w+: |(?:srv|cmn) +\w+: )?(\S.*)")
_KILLED = -9

# The warnings that bear on the answer: our own C++'s, then llama.cpp's in our words.
_NOTICES = {
    r"\bW tritforge: (.*)": r"\1",
    r"missing pre-tokenizer type": "this file does not say how its text is split (tokenizer.ggml.pre), so "
    "the model may see other tokens than it was trained on; convert it from its checkpoint",
    r"bad special token: '(\S+)' = (\d+)": r"this file's \1 is \2, which is no token, so a default is used",
    r"Added a (BOS|EOS) token to the prompt": r"the prompt has two \1 tokens; leave out the one in its text",
    r"Bad metadata override type for key '(.*)', (.*)": r"the override of \1 is ignored: \2",
    r"unable to match sampler by \w+ ('.*')": r"there is no sampler \1, so it is left out",
    r"does not have an EOS token, ignoring": "this model has no stop token, so --ignore-eos does nothing",
    r"Removing system prompt": "this model's chat template has no place for the system prompt",
    r"input too long: skipped (\d+)": r"\1 tokens of the input were left out; raise -c to keep them",
}


def notices(line: str) -> Iterator[str]:
    """What the user should be told of this line of the log."""
    for entry in _entries([line]):
        for pattern, wording in _NOTICES.items():
            if found := re.search(pattern, entry):
                yield found.expand(wording)


def saved(log: Sequence[str], path: Path) -> Path | None:
    with suppress(OSError):  # a full or read-only home must not hide why the run failed
        if log:
            with open_log(path, "w") as file:
                file.writelines(log)
            return path
    return None


def failure(status: int, log: Sequence[str], path: Path | None, run: Run | None = None) -> EngineError:
    """Why a tool ended with this status. `log` is empty if the user has seen it; `path` has all of it."""
    try:
        if run:  # llama.cpp does not say which worker it lost
            check_workers(run.workers, run.worker_key)
    except EngineError as lost:
        return EngineError(f"the run has stopped: {lost.cause}", remedy=lost.remedy)

    entries = list(_entries(log))
    said = next((found[1] for entry in entries if (found := _ERROR.match(entry))), ending(status))
    error_type = EngineError
    if status == _KILLED:
        cause = f"llama.cpp was {ending(status)}, probably for want of memory"
        remedy = "lower -c or choose a smaller model"
    elif status in BLOCKED_CODES:
        blocked = blocked_by_windows("llama.cpp", status)
        cause, remedy = blocked.cause, blocked.remedy
    elif refusal := find_refusal("\n".join(entries), *LOADING, Code.TEMPLATE_INVALID):
        if refusal.code in LOADING and not find_refusal(said):  # an earlier error led to it, and says more
            refusal = refusal._replace(cause=said)
        model = run.model if run else None
        error_type, cause, remedy = refusal.error_type, refusal.describe(model), refusal.remedy(model)
    else:
        cause, remedy = _explained(said, has_flags=bool(run and run.extra))
    return error_type(cause, "\n".join(entries[-12:]), remedy=remedy, log=path if log else None)


def _entries(lines: Iterable[str]) -> Iterator[str]:
    return (entry.rstrip() for line in lines for entry in _ENTRY.split(line) if entry.strip())


def _explained(said: str, has_flags: bool) -> tuple[str, str]:
    if long := re.match(r"prompt is too long \((\d+) tokens, max (\d+)\)", said):
        return f"the prompt takes {long[1]} tokens and {long[2]} fit the context", "raise -c or shorten it"
    if number := re.search(r'argument "(.*)": sto[a-z]+', said):  # C++ only names the function that gave up
        return f"the value of {number[1]} is not a number that llama.cpp can hold", "give another"
    if said.startswith("input is empty"):
        return "there is no text to continue", "give some with -p"
    if "allocate" in said:
        return f"llama.cpp failed: {said}", "lower -c or choose a smaller model"
    check = "check the arguments after --" if has_flags else f"run {advice.command('doctor')}"
    return f"llama.cpp failed: {said}", check
