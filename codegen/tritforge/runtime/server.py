"""llama-server's command line, with defaults that are safe to leave running."""

import os
import re
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from tritforge.engine.installed import SERVER
from tritforge.errors import EngineError
from tritforge.host.network import Address
from tritforge.host.outputs import Log
from tritforge.host.paths import Home, program
from tritforge.runtime.families import embeds, is_low_bit, pools_in_parts, thinks
from tritforge.runtime.inference import Inference
from tritforge.runtime.service import Service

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
    past_training: bool = False  # the context may be longer than the model was trained on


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
    command = [*command_line(home, inference, wanted), "--host", address.host, "--port", str(address.port)]
    log = home.log(Log.SERVER, address.port)
    env = environment(wanted) | inference.environment
    return Service([*command, *inference.extra], address, answers, log, inference.verbose, env, inference)


def environment(wanted: Serving) -> dict[str, str]:
    env = {"TRITFORGE_SYSTEM_PROMPT": wanted.system_prompt or ""}  # see native/hooks/
    if wanted.api_key:
        env[UPSTREAM_KEY_VARIABLE] = wanted.api_key  # anyone can read a command line
    return env


def command_line(home: Home, inference: Inference, wanted: Serving) -> list[str]:
    """Without the address, and without the user's own arguments."""
    own = ["--alias", inference.name or alias(inference.model.path)]
    return [*common_start(home, wanted), *own, *model_arguments(inference, wanted)]


def common_start(home: Home, wanted: Serving) -> list[str]:
    origins = ["--cors-origins", "localhost"]  # to llama.cpp, this means its own pages and no others
    return [str(program(home.bin, SERVER)), "--ui" if wanted.chat_page else "--no-ui", *origins]


def model_arguments(inference: Inference, wanted: Serving) -> list[str]:
    tokens = wanted.tokens
    if tokens is None:
        tokens = -1 if thinks(inference.model) else DEFAULT_ANSWER_TOKENS
    words = [*inference.arguments(wanted.conversations), "-n", str(tokens)]
    # Each conversation has its own context, so none can crowd out another; and no prompts pile up in memory.
    words += ["--parallel", str(wanted.conversations), "--no-kv-unified", "--cache-ram", "0"]
    if wanted.checkpoints is not None and "LLAMA_ARG_CTX_CHECKPOINTS" not in os.environ:
        words += ["--ctx-checkpoints", str(wanted.checkpoints)]
    if wanted.past_training and inference.room > inference.trained_tokens:
        words += _lifted_limit(inference)
    if embeds(inference.model):
        batch = [] if pools_in_parts(inference.model) else ["-b", "-ub"]
        words += ["--embeddings", *(word for flag in batch for word in (flag, str(inference.room)))]
    elif _speculates(inference):
        words += _SPECULATION
    return words


def _lifted_limit(inference: Inference) -> list[str]:
    """The server cuts a context to the trained length, from which the rotation's scaling is reckoned too."""
    prefix = inference.model.architecture
    original = inference.model.metadata.get(f"{prefix}.rope.scaling.original_context_length")
    lifted = f"{prefix}.context_length=int:{inference.room}"
    return ["--override-kv", lifted, "--yarn-orig-ctx", str(original or inference.trained_tokens)]


def _speculates(inference: Inference) -> bool:
    """Only our kernels give a draft the very logits of single tokens. A user's own choice replaces ours."""
    chosen = any(_OWN_SPECULATION.fullmatch(word.replace("_", "-")) for word in inference.extra)
    return (
        is_low_bit(inference.model)
        and not chosen
        and os.environ.keys().isdisjoint(_OWN_SPECULATION_VARIABLES)
    )


def alias(file: Path) -> str:
    """What clients see in place of the file's path. Set-up's files are known by their folders."""
    path = file.resolve()
    return (
        re.sub(r'[,"]', "-", path.parent.name if path.stem.startswith("ggml-model") else path.stem) or "model"
    )


def answers(address: Address) -> bool:
    try:
        with closing(HTTPConnection(*address, timeout=5)) as connection:
            connection.request("GET", "/health")
            response = connection.getresponse()
            return response.status != 503 or b"Loading model" not in response.read()
    except (OSError, HTTPException):
        return False
