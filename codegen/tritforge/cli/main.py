"""The `tritforge` command. Each launcher is one of its subcommands."""

import os
import re
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType
from typing import NoReturn

from tritforge import __version__
from tritforge.cli.console import RichReporter
from tritforge.cli.faults import printable, reporting_faults
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.store.build_flags import kept_flags

COMMANDS = (
    *("run", "serve", "pull", "list", "show", "rm", "models", "setup", "worker", "doctor", "verify"),
    *("perplexity", "convert", "export", "tune", "bench", "build", "clean", "codegen", "synth", "completion"),
)


def _module(command: str) -> ModuleType:
    return import_module(f"tritforge.cli.commands.{command}")


class _Parser(ArgumentParser):
    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}; see `{self.prog} --help`\n")


def main(arguments: Sequence[str] | None = None, launcher: str | None = None) -> int:
    """`launcher` is the subcommand that a script such as setup_env.py stands for."""
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(
            stream, TextIOWrapper
        ):  # a pipe would get the old code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    args = _parse(list(sys.argv[1:] if arguments is None else arguments), launcher)
    named = [getattr(args, name, None) for name in ("model_dir", "model", "source")]
    model = next((text for text in named if isinstance(text, str)), None)
    way = advice.WayIn(
        args.parser.flags, bool(launcher), model=model, kept_flags=lambda: kept_flags(Home.find())
    )
    with advice.coming_in_by(way):
        return reporting_faults(lambda: _module(args.command).main(args, RichReporter()))


def _parse(words: list[str], launcher: str | None) -> Namespace:
    split = words.index("--") if "--" in words else len(words)
    own, engine_flags = words[:split], words[split + 1 :]
    # argparse would take the -DX=1 of `--cmake-arg -DX=1` for an option.
    while "--cmake-arg" in own[:-1]:
        at = own.index("--cmake-arg")
        own[at : at + 2] = [f"--cmake-arg={own[at + 1]}"]

    parser = _Parser(allow_abbrev=False) if launcher else _Parser("tritforge", allow_abbrev=False)
    if launcher:
        _describe(parser, launcher, f"python {parser.prog}")
    else:
        _add_version(parser)
        parser.description = "Run ternary (1.58-bit) language models on the CPU."
        parser.epilog = "example: tritforge run tiiuae/Falcon-E-1B-Instruct"
        commands = parser.add_subparsers(metavar="COMMAND", required=True)
        for name in own[:1] if own[:1] and own[0] in COMMANDS else COMMANDS:  # importing all takes a while
            _describe(
                commands.add_parser(name, help=_module(name).__doc__, allow_abbrev=False),
                name,
                f"tritforge {name}",
            )

    if "_ARGCOMPLETE" in os.environ:  # the shell is asking
        from argcomplete import autocomplete

        autocomplete(parser)
    args, rest = parser.parse_known_args(own, Namespace(engine_flags=engine_flags))
    # argparse takes a command's words in one go, and a question may follow the flags.
    if args.command == "run" and not any(re.fullmatch(r"-\S+", word) for word in rest):
        args.words, rest = [*args.words, *rest], []
    if rest:
        args.parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if engine_flags and args.command not in ("run", "serve"):
        args.parser.error("only run and serve take arguments after --; pass CMake's with --cmake-arg")
    return args


def _describe(parser: ArgumentParser, command: str, called: str) -> None:
    module = _module(command)
    parser.description = module.__doc__
    parser.epilog = f"example:\n  {called} {module.EXAMPLE}"
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.set_defaults(command=command, parser=parser)
    _add_version(parser)
    module.add_arguments(parser)


def _add_version(parser: ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"tritforge {__version__}")
