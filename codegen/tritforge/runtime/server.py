"""llama-server's command line, with defaults that are safe to leave running."""

import os
import re
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from tritforge.errors import EngineError
from tritforge.host.network import Address
from tritforge.host.outputs import Log
from tritforge.host.paths import Home, program
from tritforge.runtime.families import embeds, is_low_bit, pools_in_parts, thinks
from tritforge.runtime.inference import Inference
from tritforge.runtime.service import Service

TOOL = "llama-server"
KEY_VARIABLE = "TRITFORGE_API_KEY"
UPSTREAM_KEY_VARIABLE = "LLAMA_API_KEY"
DEFAULT_ANSWER_TOKENS = 4096

# When the last 12 tokens have occurred before in a conversation, the 15 that followed them are the draft.
# With the token before them, those fill one tile of the token tables.
_SPECULATION = ("--spec-type", "ngram-simple", "--spec-ngram-simple-size-m", "15")
_OWN_SPECULATION = re.compile(
    r"--spec-(type|default|draft-model|draft-hf)|--(model|hf-repo)-draft|-(md|hfd|hfrd)"
)
_OWN_SPECULATION_VARIABLES = (
    "LLAMA_ARG_SPEC_TYPE",
    "LLAMA_ARG_SPEC_DRAFT_MODEL",
    "LLAMA_ARG_SPEC_DRAFT_HF_REPO",
)


@dataclass(frozen=True)
class Serving:
    tokens: int | None
    conversations: int
    system_prompt: str | None = None
    api_key: str | None = None
    chat_page: bool = False
    checkpoints: int | None = None  # of each conversation


def check_access(address: Address, api_key: str | None) -> None:
    # llama.cpp reads a comma-separated list, so "a,b" would be two short keys and "," none at all.
    if api_key is not None and not re.fullmatch(r'(?:(?![,"])[!-~])+', api_key):
        raise EngineError(
            "llama.cpp cannot take this API key",
            remedy="choose one in printable ASCII without spaces, commas or double quotes",
        )
    if api_key is None and not address.is_loopback:
        raise EngineError(
            f"other machines can reach {address.host}, so it needs a key",
            remedy=f"set {KEY_VARIABLE}, or give --api-key",
        )


def server(home: Home, inference: Inference, address: Address, wanted: Serving) -> Service:
    command = [str(program(home.bin, TOOL)), *inference.arguments(wanted.conversations)]
    tokens = wanted.tokens
    if tokens is None:
        tokens = -1 if thinks(inference.model) else DEFAULT_ANSWER_TOKENS
    command += ["--host", address.host, "--port", str(address.port), "-n", str(tokens)]
    command += ["--alias", _alias(inference), "--ui" if wanted.chat_page else "--no-ui"]
    command += ["--cors-origins", "localhost"]  # to llama.cpp, this means its own pages and no others
    # Each conversation has its own context, so none can crowd out another; and no prompts pile up in memory.
    command += ["--parallel", str(wanted.conversations), "--no-kv-unified", "--cache-ram", "0"]
    if wanted.checkpoints is not None and "LLAMA_ARG_CTX_CHECKPOINTS" not in os.environ:
        command += ["--ctx-checkpoints", str(wanted.checkpoints)]
    if embeds(inference.model):
        batch = [] if pools_in_parts(inference.model) else ["-b", "-ub"]
        command += ["--embeddings", *(word for flag in batch for word in (flag, str(inference.context)))]
    elif _speculates(inference):
        command += _SPECULATION
    env = {"TRITFORGE_SYSTEM_PROMPT": wanted.system_prompt or ""}  # see native/hooks/
    if wanted.api_key:
        env[UPSTREAM_KEY_VARIABLE] = wanted.api_key  # anyone can read a command line
    log = home.log(Log.SERVER, address.port)
    command += inference.extra
    return Service(command, address, _answers, log, inference.verbose, env, inference)


def _speculates(inference: Inference) -> bool:
    """Only our kernels give a draft the very logits of single tokens. A user's own choice replaces ours."""
    chosen = any(_OWN_SPECULATION.fullmatch(word.replace("_", "-")) for word in inference.extra)
    return (
        is_low_bit(inference.model)
        and not chosen
        and os.environ.keys().isdisjoint(_OWN_SPECULATION_VARIABLES)
    )


def _alias(inference: Inference) -> str:
    """What clients see in place of the file's path. Set-up's files are known by their folders."""
    path = inference.model.path.resolve()
    return (
        re.sub(r'[,"]', "-", path.parent.name if path.stem.startswith("ggml-model") else path.stem) or "model"
    )


def _answers(address: Address) -> bool:
    try:
        with closing(HTTPConnection(*address, timeout=5)) as connection:
            connection.request("GET", "/health")
            response = connection.getresponse()
            return response.status != 503 or b"Loading model" not in response.read()
    except (OSError, HTTPException):
        return False
