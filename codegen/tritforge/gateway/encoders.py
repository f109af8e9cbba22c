"""Waiting for a model's encoder, while requests without pictures go on."""

import asyncio
from concurrent.futures import Future
from threading import Thread
from weakref import WeakKeyDictionary

from tritforge.runs.client import Client

_preparing: "WeakKeyDictionary[Client, Future[None]]" = WeakKeyDictionary()


async def encoder_ready(client: Client) -> None:
    """Requests share one download, which goes on if their clients leave."""
    if (ready := _preparing.get(client)) is None or ready.done():
        ready = _preparing[client] = Future()
        ready.set_running_or_notify_cancel()  # so that one request which leaves does not cancel it for all
        Thread(target=_prepare, args=[client, ready], daemon=True).start()  # a pool's would hold up Ctrl-C
    await asyncio.wrap_future(ready)


def _prepare(client: Client, ready: "Future[None]") -> None:
    try:
        client.prepare_encoder()
    except Exception as error:
        ready.set_exception(error)
    else:
        ready.set_result(None)
