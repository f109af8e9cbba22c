"""Those of llama-server's flags and variables that are the gateway's business, since it faces the clients."""

import os
from argparse import ArgumentTypeError, Namespace
from typing import NamedTuple

from tritforge.cli.options import path, whole_number
from tritforge.cli.streams import read_text
from tritforge.gateway.access import KEY_VARIABLE, Access
from tritforge.runtime.command_line import ENGINE_KEY_VARIABLE
from tritforge.runtime.engine_flags import OFF, spelled, take_switch, take_value

_OURS = ("--host", "--port", "--api-key")  # after --, they would go round our checks
_PLAIN_HTTP = "the server speaks plain HTTP, so put a proxy that adds TLS in front of it"
_ONLY_STORED = "--all offers the stored models, and loads each when it is asked for"
_REFUSED = {
    **dict.fromkeys(("--ssl-key-file", "--ssl-cert-file"), _PLAIN_HTTP),
    **dict.fromkeys(("--models-dir", "--models-preset", "--no-models-autoload"), _ONLY_STORED),
    "--reuse-port": "give each server a port of its own",
    "--connect": "it would lead round the server's checks",
}


class GatewayFlags(NamedTuple):
    access: Access
    prefix: str
    most_loaded: int | None  # 0 is all


def take_gateway_flags(args: Namespace, flags: list[str]) -> GatewayFlags:
    def take(flag: str) -> str | None:
        value = take_value([flag], flags)
        return os.environ.get(_variable(flag)) if value is None else value

    def listed(flag: str) -> list[str]:
        return [entry.strip() for entry in (take(flag) or "").split(",") if entry.strip()]

    for name in (spelled(word.partition("=")[0]) for word in flags):
        if name in _OURS:
            args.parser.error(f"give {name} before the --")
        if name in _REFUSED:
            args.parser.error(f"leave out {name}: {_REFUSED[name]}")
    for flag, why in _REFUSED.items():
        if os.environ.get(_variable(flag), "") not in ("", *OFF):
            args.parser.error(f"unset {_variable(flag)}: {why}")
    prefix, most = take("--api-prefix") or "", take("--models-max")
    if prefix and (not prefix.startswith("/") or prefix.endswith("/") or "{" in prefix):
        args.parser.error(f"argument --api-prefix: expected a path such as /llama, found {prefix!r}")
    access = Access(
        keys=_keys(args.api_key, take("--api-key-file")),
        origins=[origin for origin in listed("--cors-origins") if origin != "localhost"],  # its own pages
        methods=listed("--cors-methods") or Access.methods,
        headers=listed("--cors-headers") or Access.headers,
        credentials=_take_credentials(flags),
    )
    try:
        most_loaded = None if most is None else whole_number(0)(most)
    except ArgumentTypeError as error:
        args.parser.error(f"argument --models-max: {error}")
    return GatewayFlags(access, prefix, most_loaded)


def _variable(flag: str) -> str:
    return "LLAMA_ARG_" + flag.removeprefix("--").replace("-", "_").upper()


def _keys(given: str | None, file: str | None) -> list[str]:
    if given is None:
        given = os.environ.get(KEY_VARIABLE) or os.environ.get(ENGINE_KEY_VARIABLE) or None
    keys = [] if given is None else [given]
    if file:
        lines = map(str.strip, read_text(path(file)).split("\n"))
        keys += [line for line in lines if line and not line.startswith("#")] or [""]  # which is refused
    return keys


def _take_credentials(flags: list[str]) -> bool:
    given = take_switch(["--cors-credentials"], ["--no-cors-credentials"], flags)
    return os.environ.get(_variable("--cors-credentials")) not in OFF if given is None else given
