"""Compute some of a model's layers for a `run` or `serve` that is given --rpc."""

from argparse import ArgumentParser, Namespace

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.cli.listening import until_stopped
from tritforge.host.cpu import fast_cores, threads_in_words
from tritforge.host.network import Address, vacant
from tritforge.host.paths import Home
from tritforge.pipeline import require_tools
from tritforge.runtime.worker import TOOL, run_worker, worker_log
from tritforge.runtime.worker_key import key_source

EXAMPLE = "--port 50052"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_listening(parser, 50052)
    options.add_threads(parser)
    options.add_verbose(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    address = Address(args.host, args.port).resolved(ipv4_only=True)
    vacant(address)
    if not address.is_loopback:
        reporter.warn(
            f"traffic to {address} is not encrypted, and whoever can intercept it can take over this "
            "account; use it on a trusted network only, or leave out --host and use an SSH tunnel"
        )
    home, threads = Home.find(), args.threads or fast_cores()
    isa = require_tools(home, [TOOL], reporter)
    address = vacant(address)  # again: a build takes minutes
    ready = f"a worker with our kernels on {isa}, {threads_in_words(threads)}"
    log = None if args.verbose else worker_log(home, address)
    reporter.note(f"Its clients need the key in {key_source(home)}")
    with until_stopped(str(address), ready, log, reporter) as announce:
        run_worker(home, address, threads, args.verbose, announce, reporter)
