"""Print the script that makes a shell complete commands, flags and model names."""

from argparse import ArgumentParser, Namespace

from argcomplete.shell_integration import shellcode

from tritforge.cli.console import RichReporter

EXAMPLE = "bash >> ~/.bashrc"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", type=str.lower, choices=("bash", "zsh", "fish", "powershell"))


def main(args: Namespace, reporter: RichReporter) -> None:
    print(shellcode(["tritforge"], shell=args.shell))  # type: ignore[no-untyped-call,unused-ignore]
