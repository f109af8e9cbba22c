"""The arguments after --. Those that a run's plan needs become options, and the rest go to llama-server."""

import json
import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tritforge.cli.options import number, temperature, whole_number
from tritforge.cli.streams import decode, read_text
from tritforge.engine.installed import COMPLETION, SERVER
from tritforge.host import advice
from tritforge.host.paths import Home, program
from tritforge.runtime.engine_flags import (
    GRAMMAR_FLAGS,
    OFF,
    ON,
    SAMPLING_FLAGS,
    spelled,
    take_switch,
    take_value,
    take_values,
    value_of,
)
from tritforge.runtime.run import NO_LIMIT, RunOptions
from tritforge.runtime.sampling import MOST_TEMPERATURE, Sampling
from tritforge.runtime.sizing import DEFAULT_CONVERSATIONS

_Value = TypeVar("_Value")

ONLY_COMPLETION = (
    *("-p", "--prompt", "-f", "--file", "-bf", "--binary-file"),
    *("-sys", "--system-prompt", "-sysf", "--system-prompt-file"),
    *("-cnv", "--conversation", "-no-cnv", "--no-conversation", "-st", "--single-turn"),
    *("-i", "--interactive", "-if", "--interactive-first", "-mli", "--multiline-input"),
    *("--in-prefix", "--in-suffix", "--in-prefix-bos", "-gan", "--grp-attn-n", "-gaw", "--grp-attn-w"),
    *("--prompt-cache", "--prompt-cache-all", "--prompt-cache-ro", "-ptc", "--print-token-count"),
    *("--verbose-prompt", "--display-prompt", "--no-display-prompt", "-co", "--color", "--simple-io"),
)
_ONLY_PRINT = (
    "-h",
    "--help",
    "--usage",
    "--version",
    "-cl",
    "--cache-list",
    "--completion-bash",
    "--list-devices",
)
_ONLY_SERVE = ("--host", "--port", "--api-key", "--api-key-file", "--api-prefix")
_CONTEXT, _PARALLEL, _BATCH = ("-c", "--ctx-size"), ("-np", "--parallel"), ("-b", "--batch-size")
_STOP = ("-r", "--reverse-prompt")
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"'": b"'", b'"': b'"', b"\\": b"\\"}


def text(word: str) -> str:
    errors = "surrogatepass" if os.name == "nt" else "surrogateescape"
    if (decoded := decode(word.encode(errors=errors))) is None:
        raise ArgumentTypeError("expected UTF-8 text")
    return decoded


def take(
    parser: ArgumentParser, words: list[str], names: Collection[str], parse: Callable[[str], _Value]
) -> _Value | None:
    """Take a flag out of the words, and return its value."""
    value = take_value(names, words)
    try:
        return None if value is None else parse(value)
    except ArgumentTypeError as error:
        parser.error(f"argument {'/'.join(names)} after --: {error}")


def take_options(parser: ArgumentParser, flags: list[str], own: RunOptions) -> RunOptions:
    """Values on which llama.cpp would crash are refused too."""
    words = list(flags)
    if value_of(("-m", "--model"), words) is not None:  # everything else would be planned for another
        parser.error("give -m before the --")
    if any(spelled(word.partition("=")[0]) == "--rpc" for word in words):  # the engine would get no key
        parser.error("give --rpc before the --")
    sampling = {name: take(parser, words, names, _setting(name)) for name, names in SAMPLING_FLAGS.items()}
    threads, prompt_threads = (
        take(parser, words, names, _threads) for names in (("-t", "--threads"), ("-tb", "--threads-batch"))
    )
    think, effort = _template_variables(words)
    effort = take(parser, words, ("--reasoning-effort",), str.lower) or effort or own.effort
    think_budget = take(parser, words, ("--reasoning-budget",), whole_number(-1))
    think_budget = _first(think_budget, own.think_budget)
    if think_budget not in (None, NO_LIMIT) and value_of(GRAMMAR_FLAGS, words):
        parser.error("a grammar leaves no way to close the reasoning; leave out the budget, or use --schema")
    think = _first(take(parser, words, ("-rea", "--reasoning"), _reasoning), think, own.think)
    max_tokens = take(parser, words, ("-n", "--predict", "--n-predict"), whole_number(-2))
    if own.served:  # where these two keep llama-server's meaning, in which -c is shared among the slots
        context, parallel = own.context, None
        at_once = take(parser, list(words), _PARALLEL, _slots)
    else:
        context = _first(take(parser, words, _CONTEXT, whole_number(0, 1 << 24)), own.context)
        at_once = parallel = take(parser, words, _PARALLEL, whole_number(1, 256))
    _check_batches(
        parser, list(words), at_once or own.parallel or (DEFAULT_CONVERSATIONS if own.served else 1)
    )
    take(parser, list(words), ("--mirostat",), whole_number(0, 2))
    return replace(
        own,
        sampling=Sampling.of(sampling).over(own.sampling),
        threads=threads or own.threads,
        prompt_threads=prompt_threads,
        think=think,
        effort=effort,
        think_budget=think_budget,
        max_tokens=_first(max_tokens, own.max_tokens),
        context=context,
        parallel=parallel or own.parallel,
        extra=words,
    )


def _check_batches(parser: ArgumentParser, words: list[str], slots: int) -> None:
    take(parser, words, ("-ub", "--ubatch-size"), whole_number(0))
    if (take(parser, words, _BATCH, whole_number(1)) or slots) < slots:
        parser.error(f"argument -b/--batch-size after --: expected at least --parallel, which is {slots}")


def refuse_for_run(home: Home, args: Namespace, flags: list[str]) -> None:
    def command(tool: str, *words: str) -> str:
        return f"`{advice.joined([advice.shown(program(home.bin, tool)), *words])}`"

    for flag in map(spelled, flags):
        if flag in ONLY_COMPLETION:
            model = args.model if args.model and args.model.lower().endswith(".gguf") else "MODEL.gguf"
            args.parser.error(
                f"only llama-completion knows {flag}; make that program with {advice.command('build')}, "
                f"and run {command(COMPLETION, '-m', model, *flags)}"
            )
        if flag in _ONLY_PRINT:
            args.parser.error(f"{flag} after -- would run no model; run {command(SERVER, flag)}")
        if flag in _ONLY_SERVE:
            args.parser.error(f"{flag} is for a server; use {advice.command('serve')}")
    if args.each_line and (given := value_of(_CONTEXT, flags)) is not None:
        args.parser.error(f"llama.cpp would share -c {given} among the lines, so give -c before the --")


def take_escape(flags: list[str]) -> Callable[[str], str]:
    """What becomes of the user's text: with --escape, as in bitnet.cpp, \\n is a line end."""
    return _unescaped if take_switch(("-e", "--escape"), ("--no-escape",), flags) else str


def take_stops(flags: list[str]) -> list[str]:
    """llama-server would drop these for a request that has stop texts of its own."""
    return take_values(_STOP, flags)


def take_schema(parser: ArgumentParser, flags: list[str]) -> object:
    """llama-server would leave one out of a chat."""
    file = take_value(("-jf", "--json-schema-file"), flags)
    given = take_value(("-j", "--json-schema"), flags) or (file and read_text(Path(file)))
    try:
        return json.loads(given) if given else None
    except (ValueError, RecursionError) as error:
        parser.error(f"the schema after -- is not JSON ({error})")


def _unescaped(text: str) -> str:
    def meaning(found: re.Match[bytes]) -> bytes:
        return _ESCAPES.get(found[1]) or bytes.fromhex(found[1][1:].decode())

    return re.sub(rb"""\\([nrt'"\\]|x[0-9a-fA-F]{2})""", meaning, text.encode()).decode(errors="replace")


def _first(*values: _Value | None) -> _Value | None:
    return next((value for value in values if value is not None), None)


def _setting(name: str) -> Callable[[str], float]:
    parsers = {"temperature": temperature, "top_k": whole_number(-1), "seed": whole_number(-1, 2**32 - 1)}
    return parsers.get(name, number(-MOST_TEMPERATURE, MOST_TEMPERATURE))


def _threads(word: str) -> int:
    """To llama.cpp, less than one is every thread."""
    count = whole_number(-1, 512)(word)
    return count if count > 0 else os.cpu_count() or 1


def _slots(word: str) -> int:
    return DEFAULT_CONVERSATIONS if word == "-1" else whole_number(1, 256)(word)


def _reasoning(word: str) -> bool:
    if word not in (*ON, *OFF, "auto", "-1"):
        raise ArgumentTypeError(f"expected on, off or auto, found {word!r}")
    return word not in OFF


def _template_variables(words: list[str]) -> tuple[bool | None, str | None]:
    """llama.cpp's other way to set thinking and its effort. It reports a value that is not JSON itself."""
    given = value_of(("--chat-template-kwargs",), words) or os.environ.get("LLAMA_ARG_CHAT_TEMPLATE_KWARGS")
    with suppress(ValueError):
        if isinstance(variables := json.loads(given or "{}"), dict):
            switch, effort = variables.get("enable_thinking"), variables.get("reasoning_effort")
            return switch if isinstance(switch, bool) else None, effort if isinstance(effort, str) else None
    return None, None
