"""The prompts that the engine makes of a conversation."""

import os
import re
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from tritforge.host.commands import dying_with_us, ending
from tritforge.host.paths import program
from tritforge.runtime.logs import QUIET_ABORTS

_TIMEOUT_SECONDS = 600
_IDS = re.compile(r"\bprompt ids: \[([\d, ]*)\]")
_BAD_TEMPLATE = re.compile(
    "(?:common_chat_templates_init: error|the chat template refused the conversation): (.*)", re.DOTALL
)
_BAD_TOOL_TEMPLATE = re.compile(r"failed to parse tool use chat template \(ignoring it\): (.*)", re.DOTALL)
_NEXT_MESSAGE = re.compile(r"\d+\.\d\d\.\d{3}\.\d{3} [EWI] ")


class Chat(NamedTuple):
    prompts: list[list[int]]  # one for each turn that it reached
    template_fault: str
    tool_template_fault: str
    ending: str  # why it did not reach them all
    crashed: bool


def engine_chat(gguf_path: Path, bin_dir: Path, turns: Sequence[str], context: int) -> Chat:
    """Every answer is empty, and the last prompt is not evaluated."""
    chat = _run(gguf_path, bin_dir, turns, context)
    # An abort can overtake the logging thread. The template is to blame if a built-in one works.
    unexplained = chat.crashed and not chat.prompts and not chat.template_fault
    if unexplained and _run(gguf_path, bin_dir, turns[:1], context, "--chat-template", "chatml").prompts:
        return chat._replace(template_fault="it aborts on it")
    return chat


def _run(gguf_path: Path, bin_dir: Path, turns: Sequence[str], context: int, *options: str) -> Chat:
    command = [str(program(bin_dir, "llama-completion")), "-m", str(gguf_path), "-c", str(context), "-n", "0"]
    command += ["-cnv", "--jinja", "--verbose-prompt", "--simple-io", "--no-warmup"]
    command += ["-fit", "off", "--log-colors", "off", *options]
    prompts: list[list[int]] = []
    lines: list[str] = []
    with (
        _typed(turns) as keyboard,
        subprocess.Popen(
            command,
            stdin=keyboard,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=QUIET_ABORTS | dict(os.environ),
            encoding="utf-8",
            errors="replace",
            preexec_fn=dying_with_us(),
        ) as process,
    ):
        deadline = threading.Timer(_TIMEOUT_SECONDS, process.kill)
        deadline.start()
        try:
            for line in process.stderr or ():
                lines.append(line)
                if found := _IDS.search(line):
                    prompts.append([int(index) for index in re.findall(r"\d+", found[1])])
                    if len(prompts) == len(turns):
                        break
            else:
                process.wait()
        finally:
            deadline.cancel()
            process.kill()
    log = "".join(lines)
    last_error = re.findall(r"(?m)^[\d.]+ E (.*)", log)[-1:]
    why = last_error[0] if last_error else ending(process.returncode)
    faults = _reason(_BAD_TEMPLATE, log), _reason(_BAD_TOOL_TEMPLATE, log)
    return Chat(prompts, *faults, why, crashed=process.returncode < 0)


def _typed(turns: Sequence[str]) -> IO[bytes]:
    """A pipe that holds them already, so that an engine which ends early breaks no write."""
    reader, writer = os.pipe()
    with os.fdopen(writer, "w", encoding="utf-8") as typed:
        typed.writelines(f"{turn}\n" for turn in turns)
    return os.fdopen(reader, "rb")


def _reason(message: re.Pattern[str], log: str) -> str:
    """llama.cpp's Jinja quotes the source over several lines."""
    found = message.search(log)
    return " ".join(_NEXT_MESSAGE.split(found[1])[0].split())[-200:] if found else ""
