"""Addresses to listen on and to connect to."""

import errno
import ipaddress
import socket
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

from tritforge.errors import EngineError

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def resolved(self, *, ipv4_only: bool = False) -> "Address":
        """With one numeric host, so that the address that is checked is the one that is used."""
        family = socket.AF_INET if ipv4_only else socket.AF_UNSPEC
        try:
            found = socket.getaddrinfo(self.host.strip("[]"), self.port, family, socket.SOCK_STREAM)
        except (socket.gaierror, UnicodeError):
            kind = "an IPv4 address" if ipv4_only else "an address"
            raise EngineError(
                f"{self.host!r} is not {kind} or a known host name", remedy="check its spelling"
            ) from None
        first = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return Address(str(first[4][0]), self.port)

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    @property
    def from_here(self) -> "Address":
        """Where this machine reaches a program that listens on this address."""
        return Address({"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.host, self.host), self.port)


def vacant(address: Address) -> Address:
    """Raise unless a program could listen on this resolved address. Port 0 becomes a free one."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as trial:
            if sys.platform != "win32":  # where it would mean sharing a port that is in use
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(address)
            return Address(address.host, trial.getsockname()[1])
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise EngineError(
                f"port {address.port} is in use{_by_whom(address.port)}", remedy="choose another with --port"
            ) from None
        raise EngineError(
            f"cannot listen on {address} ({error.strerror})", remedy="choose another --host or --port"
        ) from None


def _by_whom(port: int) -> str:
    with suppress(psutil.Error):
        for connection in psutil.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.pid and connection.laddr[1:] == (port,):
                return f" by {psutil.Process(connection.pid).name()} (process {connection.pid})"
    return ""
