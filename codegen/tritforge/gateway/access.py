"""Who may use the server: programs with the key, and web pages of the origins that are allowed."""

import ipaddress
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from tritforge.errors import EngineError
from tritforge.host.network import Address

KEY_VARIABLE = "TRITFORGE_API_KEY"
EVERY_ORIGIN = "*"

# No public name server can point these at this machine.
_OWN_NAMES = ("localhost", "0.0.0.0", "::", "host.docker.internal", "host.containers.internal")


@dataclass(frozen=True, kw_only=True)
class Access:
    keys: Sequence[str] = ()  # with none, no key is asked for
    origins: Sequence[str] = ()  # beside the server's own
    methods: Sequence[str] = ("GET", "POST", "DELETE", "OPTIONS")  # that those may use
    headers: Sequence[str] = ("*",)
    credentials: bool = True

    def check_for(self, address: Address) -> None:
        # llama.cpp reads a comma-separated list, so its users would take "a,b" for two short keys.
        if not all(re.fullmatch(r'(?:(?![,"])[!-~])+', key) for key in self.keys):
            raise EngineError(
                "this API key cannot be used",
                remedy="choose one in printable ASCII without spaces, commas or double quotes",
            )
        if not self.keys and not address.is_loopback:
            raise EngineError(
                f"other machines can reach {address.host}, so it needs a key",
                remedy=f"set {KEY_VARIABLE}, or give --api-key",
            )

    def has_key(self, headers: Mapping[str, str]) -> bool:
        given = (headers.get("authorization") or headers.get("x-api-key", "")).removeprefix("Bearer ")
        return not self.keys or any(secrets.compare_digest(given.encode(), key.encode()) for key in self.keys)

    def allows_page(self, headers: Mapping[str, str], local_host: str, opens_page: bool) -> bool:
        """CORS alone would only hide the answer from a foreign page, whose request would still be served.

        `local_host` is the address that the client reached. `opens_page` is a GET of the chat page.
        """
        if EVERY_ORIGIN in self.origins:
            return True
        host = headers.get("host", "").lower()
        if _is_loopback(local_host) and not self._is_own(host):  # a page's name was rebound to this machine
            return False
        if origin := headers.get("origin"):
            return origin in self.origins or is_own_page(headers)
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return opens_page and headers.get("sec-fetch-mode") == "navigate"
        return True

    def _is_own(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return name in _OWN_NAMES or _is_loopback(name) or host in map(_host_of, self.origins)


def is_own_page(headers: Mapping[str, str]) -> bool:
    return _host_of(headers.get("origin", "")) == headers.get("host", "").lower() != ""


def _host_of(origin: str) -> str:
    return origin.partition("://")[2].lower()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
