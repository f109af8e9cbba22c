"""Whether llama.cpp's RPC workers are there. Left alone, it would run without one that is absent."""

import hmac
import secrets
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack

from tritforge.errors import EngineError
from tritforge.host import advice
from tritforge.host.network import Address
from tritforge.host.paths import Home
from tritforge.runtime.worker_key import VARIABLE, key_file

_PATIENCE_SECONDS = 5

# From native/hooks/worker-key.cpp, which describes the exchange.
_GREETING = b"tritkey1"
_NONCE_BYTES = _PROOF_BYTES = 32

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


def check_workers(workers: Sequence[Address], key: str) -> None:
    """All at once, as a run needs them: one worker behind two addresses would leave it waiting for ever."""
    with ExitStack() as connections:
        for worker in workers:
            _greet(worker, key, connections)


def answers(worker: Address, key: str) -> bool:
    try:
        with ExitStack() as connections:
            _greet(worker, key, connections)
    except EngineError:
        return False
    return True


def _greet(worker: Address, key: str, connections: ExitStack) -> None:
    name, start = f"the worker at {worker}", f"start it there with {advice.command('worker')}"
    stranger = EngineError(f"{name} is some other program or version", remedy=f"{start} of this release")
    try:
        connection = connections.enter_context(socket.create_connection(worker, _PATIENCE_SECONDS))
    except OSError as error:
        raise EngineError(f"{name} cannot be reached ({error.strerror or error})", remedy=start) from None
    replies = connections.enter_context(connection.makefile("rb"))

    def exchange(request: bytes, size: int) -> bytes:
        try:
            connection.sendall(request)
            reply = replies.read(size)
        except TimeoutError:
            raise EngineError(
                f"{name} does not reply: it is serving another run, is named twice, or is some other program",
                remedy="end that run, or name another worker",
            ) from None
        except ConnectionError:
            reply = b""
        if not reply:
            closed = "the connection was closed, as by a tunnel that leads nowhere or an older release"
            raise EngineError(f"{name} cannot be reached ({closed})", remedy=start)
        if len(reply) != size:
            raise stranger
        return reply

    def proof(role: bytes) -> bytes:
        return hmac.digest(key.encode(), role + nonce + opening.removeprefix(_GREETING), "sha256")

    nonce = secrets.token_bytes(_NONCE_BYTES)
    opening = exchange(_GREETING + nonce, len(_GREETING) + _NONCE_BYTES)
    if not opening.startswith(_GREETING):
        raise stranger
    if not hmac.compare_digest(exchange(proof(b"client"), _PROOF_BYTES), proof(b"worker")):
        raise EngineError(
            f"{name} has another key",
            remedy=f"copy {key_file(Home.find())} into that worker's home and start it again, or give both "
            f"the same {VARIABLE}",
        )
    if _REPLY.unpack(exchange(_HELLO, _REPLY.size)) != (_REPLY.size - 8, _PROTOCOL):
        raise stranger
