"""How well a model predicts a text, by the method of llama.cpp's published figures."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tritforge.errors import EngineError, ModelError
from tritforge.host.commands import run_logged
from tritforge.host.outputs import Log
from tritforge.host.paths import Home, program
from tritforge.host.progress import Reporter
from tritforge.runtime import logs
from tritforge.runtime.command_line import model_arguments
from tritforge.runtime.run import Run
from tritforge.verify.engine_vocabulary import engine_ids

TOOL = "llama-perplexity"
USUAL_CONTEXT = 512

_LEAST_CONTEXT = 16


@dataclass(frozen=True)
class Perplexity:
    perplexity: float
    standard_error: float
    tokens: int  # that were scored: the second half of each piece
    context: int  # the length of a piece


def measure(home: Home, run: Run, text: str, reporter: Reporter) -> Perplexity:
    # Enough of it to fill two pieces, unless its tokens are longer than any language's.
    (start,) = engine_ids(run.model.path, home.bin, [text[: run.context * 64].removesuffix("\n")])
    context = min(run.context, len(start) // 2)
    if context < _LEAST_CONTEXT:
        raise ModelError(
            f"the text has {len(start)} tokens, and {2 * _LEAST_CONTEXT} are the least",
            remedy="give a longer one",
        )
    if context < run.context:
        reporter.warn(f"the text is short, so it is read in pieces of {context} tokens and not {run.context}")
    log, pieces = home.log(Log.PERPLEXITY), 0
    log.unlink(missing_ok=True)
    with TemporaryDirectory(prefix="tritforge-") as folder, reporter.step("Reading the text") as advance:

        def follow(line: str) -> None:
            nonlocal pieces
            if found := re.search(r"over (\d+) chunks", line):
                pieces = int(found[1])
            elif found := re.search(r"(\d+)  [\d.]+  [\d.]+  [\d.]+$", line):
                advance(int(found[1]) // context + 1, pieces)

        (file := Path(folder, "text")).write_bytes(text.encode())
        arguments = [
            *model_arguments(replace(run, context=context)),
            "-b",
            str(context),
            "--ppl-output-type",
            "1",
        ]
        try:
            command = [str(program(home.bin, TOOL)), *arguments, "-f", str(file)]
            said = run_logged(
                command, log, "", remedy="", error=EngineError, env=logs.QUIET_ABORTS, on_line=follow
            )
        except EngineError:
            raise logs.failure(1, log.read_text("utf-8").splitlines(), log, run) from None
    if not (found := re.search(r"Final estimate: PPL = ([\d.]+) \+/- ([\d.]+)", said)):
        raise ModelError(
            "llama-perplexity gave no result", remedy="run `tritforge verify` on the model", log=log
        )
    return Perplexity(float(found[1]), float(found[2]), pieces * (context - 1 - context // 2), context)
