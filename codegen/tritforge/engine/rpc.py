"""Whether llama.cpp's RPC workers are there. Left alone, it would run without one that is absent."""

import socket
import struct
from collections.abc import Sequence

from tritforge.errors import EngineError
from tritforge.network import Address

_PATIENCE_SECONDS = 5

# From ggml-rpc.cpp: a command, a length, and capabilities. The reply puts a version before its own.
_HELLO = struct.pack("<BQ24x", 14, 24)
_REPLY = struct.Struct("<QB3x24x")
_PROTOCOL = 10


def resolve_workers(workers: Sequence[Address]) -> list[Address]:
    resolved = [worker.resolved(ipv4_only=True) for worker in workers]
    for worker in resolved:
        if resolved.count(worker) > 1:
            raise EngineError(f"the worker at {worker} is named twice; give each one once")
    return resolved


def check_workers(workers: Sequence[Address]) -> None:
    for worker in workers:
        if fault := _fault_of(worker):
            raise EngineError(f"the worker at {worker} {fault}")


def answers(worker: Address) -> bool:
    return _fault_of(worker) is None


def _fault_of(worker: Address) -> str | None:
    try:
        with socket.create_connection(worker, _PATIENCE_SECONDS) as connection:
            try:
                connection.sendall(_HELLO)
                with connection.makefile("rb") as replies:
                    reply = replies.read(_REPLY.size)
            except TimeoutError:
                return "does not reply: it is serving another run, or is some other program"
    except OSError as error:
        return f"cannot be reached ({error.strerror or error}); start it there with `tritforge worker`"
    if len(reply) != _REPLY.size or _REPLY.unpack(reply) != (_REPLY.size - 8, _PROTOCOL):
        return "is some other program or version; start it with the same release of `tritforge worker`"
    return None
