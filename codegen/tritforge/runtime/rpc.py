"""Whether llama.cpp's RPC workers are there. Left alone, it would run without one that is absent."""

import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack

from tritforge.errors import EngineError
from tritforge.host import advice
from tritforge.host.network import Address

_PATIENCE_SECONDS = 5

# From ggml-rpc.cpp: a command, a length, and capabilities. The reply puts a version before its own.
_HELLO = struct.pack("<BQ24x", 14, 24)
_REPLY = struct.Struct("<QB3x24x")
_PROTOCOL = 10


def resolve_workers(workers: Sequence[Address]) -> list[Address]:
    resolved = [worker.resolved(ipv4_only=True) for worker in workers]
    for worker in resolved:
        if resolved.count(worker) > 1:
            raise EngineError(f"the worker at {worker} is named twice", remedy="give each one once")
    return resolved


def check_workers(workers: Sequence[Address]) -> None:
    """All at once, as a run needs them: one worker behind two addresses would leave it waiting for ever."""
    with ExitStack() as connections:
        for worker in workers:
            if fault := _fault_of(worker, connections):
                raise fault


def answers(worker: Address) -> bool:
    with ExitStack() as connections:
        return _fault_of(worker, connections) is None


def _fault_of(worker: Address, connections: ExitStack) -> EngineError | None:
    name, start = f"the worker at {worker}", f"start it there with {advice.command('worker')}"
    try:
        connection = connections.enter_context(socket.create_connection(worker, _PATIENCE_SECONDS))
    except OSError as error:
        return EngineError(f"{name} cannot be reached ({error.strerror or error})", remedy=start)
    try:
        connection.sendall(_HELLO)
        with connection.makefile("rb") as replies:
            reply = replies.read(_REPLY.size)
    except TimeoutError:
        return EngineError(
            f"{name} does not reply: it is serving another run, is named twice, or is some other program",
            remedy="end that run, or name another worker",
        )
    except ConnectionError:
        reply = b""
    if not reply:
        closed = "the connection was closed, as by a tunnel that leads nowhere"
        return EngineError(f"{name} cannot be reached ({closed})", remedy=start)
    if len(reply) != _REPLY.size or _REPLY.unpack(reply) != (_REPLY.size - 8, _PROTOCOL):
        return EngineError(f"{name} is some other program or version", remedy=f"{start} of this release")
    return None
