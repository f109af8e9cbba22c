"""The gateway on a port. It runs on a thread of its own, so signals stay with the program that started it."""

import asyncio
import socket
import time
from pathlib import Path
from threading import Thread

import uvicorn

from tritforge.errors import EngineError
from tritforge.gateway.access import Access
from tritforge.gateway.app import make_app
from tritforge.gateway.call import Gateway
from tritforge.gateway.models import Models
from tritforge.gateway.page import Page
from tritforge.gateway.transport import EngineTransport
from tritforge.host.network import Address


class Server:
    def __init__(
        self, models: Models, access: Access, address: Address, prefix: str = "", page: Path | None = None
    ) -> None:
        """Return once it answers. `page` is the folder of the chat page."""
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._socket = socket.create_server(address, family=family, dualstack_ipv6=address.host == "::")
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body would wait
        self.address = Address(address.host, self._socket.getsockname()[1])
        gateway = Gateway(models, access, EngineTransport())
        config = uvicorn.Config(
            make_app(gateway, Page(page), prefix),
            interface="asgi3",
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,  # the logging of a program that has loaded a model stays as it is
            proxy_headers=False,
            server_header=False,
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = Thread(target=self._serve, daemon=True)
        self._thread.start()
        while not self._uvicorn.started:
            if not self._thread.is_alive():
                raise EngineError(f"the server could not start on {address}", remedy="choose another port")
            time.sleep(0.002)

    def _serve(self) -> None:
        asyncio.run(self._uvicorn.serve([self._socket]))

    def close(self) -> None:
        """Close the models first, so that open streams can say why they end."""
        self._uvicorn.should_exit = True
        self._thread.join(1)  # it would wait for a client that has stopped reading
        self._uvicorn.force_exit = True
