"""llama.cpp's RPC server, which computes some of a model's layers for another machine."""

from tritforge.host.network import Address
from tritforge.host.outputs import Log
from tritforge.host.paths import Home, program
from tritforge.runtime import rpc
from tritforge.runtime.service import Service

TOOL = "ggml-rpc-server"


def worker(home: Home, address: Address, threads: int, verbose: bool) -> Service:
    command = [str(program(home.bin, TOOL)), "-H", address.host, "-p", str(address.port), "-t", str(threads)]
    return Service(command, address, rpc.answers, home.log(Log.WORKER, address.port), verbose)
