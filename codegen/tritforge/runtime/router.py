"""One server for several models: llama-server's router, which starts one of them when a request names it."""

import re
from collections.abc import Mapping, Sequence

from tritforge.host.files import write_if_changed
from tritforge.host.network import Address
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import Home
from tritforge.runtime.inference import Inference
from tritforge.runtime.server import Serving, answers, common_start, environment, model_arguments
from tritforge.runtime.service import Service

_FLAG = re.compile(r"--?([a-z][a-z-]*)")


def can_be_listed(name: str, inference: Inference) -> bool:
    """The router's list is an INI file, which has no quotes."""
    return not re.search(r"[#;\r\n]", str(inference.model.path.absolute())) and not re.search(
        r'[\][,"*\r\n]', name
    )


def router(
    home: Home,
    models: Mapping[str, tuple[Inference, Serving]],
    at_once: int,
    address: Address,
    extra: Sequence[str],
) -> Service:
    folder = home.output(Output.ROUTER)
    listing = folder / f"models-{address.port}.ini"
    write_if_changed(
        listing, "".join(_section(name, model_arguments(*model)) for name, model in models.items())
    )
    inference, wanted = next(iter(models.values()))
    command = [*common_start(home, wanted), "--host", address.host, "--port", str(address.port), "--offline"]
    command += ["--models-preset", str(listing), "--models-max", str(at_once), *extra]
    # Or it would offer, and let a client delete, what other programs keep in the hub's cache.
    env = environment(wanted) | inference.environment | {"LLAMA_CACHE": str(folder / "no-cache")}
    return Service(command, address, answers, home.log(Log.SERVER, address.port), inference.verbose, env)


def _section(name: str, words: list[str]) -> str:
    settings = {}
    for word, following in zip(words, [*words[1:], "--end"], strict=True):
        if flag := _FLAG.fullmatch(word):
            settings[flag[1]] = "true" if _FLAG.fullmatch(following) else following
    return f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()) + "\n"
