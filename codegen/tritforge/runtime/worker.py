"""llama.cpp's RPC server, which computes some of a model's layers for another machine."""

from functools import partial

from tritforge.host.network import Address
from tritforge.host.outputs import Log
from tritforge.host.paths import Home, program
from tritforge.runtime import rpc
from tritforge.runtime.service import Service
from tritforge.runtime.worker_key import VARIABLE, worker_key

TOOL = "ggml-rpc-server"


def worker(home: Home, address: Address, threads: int, verbose: bool) -> Service:
    command = [str(program(home.bin, TOOL)), "-H", address.host, "-p", str(address.port), "-t", str(threads)]
    key, log = worker_key(home), home.log(Log.WORKER, address.port)
    return Service(command, address, partial(rpc.answers, key=key), log, verbose, {VARIABLE: key})
