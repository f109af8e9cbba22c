"""A `Run` as llama.cpp's arguments and variables. They are made here alone, and last."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from tritforge.engine.installed import SERVER
from tritforge.host.network import LOOPBACK
from tritforge.host.paths import program
from tritforge.runtime import worker_key
from tritforge.runtime.drafts import draft_arguments, draft_variables
from tritforge.runtime.engine_flags import SAMPLING_FLAGS
from tritforge.runtime.run import CLOSING_WORDS, Run
from tritforge.runtime.traits import embeds, keeps_whole_windows, pools_in_parts, trained_tokens

ENGINE_KEY_VARIABLE = "LLAMA_API_KEY"

# These would open the engine up or move its routes. Where they apply, the gateway reads them.
_FOR_THE_GATEWAY = re.compile(r"AIP_|LLAMA_ARG_(API_|SSL_|CORS_|CONNECT|REUSE_|MODELS_)")
_ONLY_WHEN_SERVED = re.compile(r"LLAMA_ARG_(MCP_|UI|TOOLS|AGENT|STATIC_|EMBEDDINGS|RERANKING)")


def model_arguments(run: Run) -> list[str]:
    """Those that all of llama.cpp's programs take."""
    words = ["-m", str(run.model.path), "-c", str(run.context * run.parallel)]
    words += ["-t", str(run.threads.generation), "-tb", str(run.threads.prompts)]
    # Backslashes in the user's text stay text. -fit loads the model twice, to plan for GPUs.
    words += ["--no-escape", "-fit", "on" if run.gpu else "off", "--log-colors", "off"]
    if run.gpu:  # or llama.cpp would keep the other layers from our kernels
        words += ["--no-host", "--no-op-offload"]
    if run.cache_type:
        words += ["-ctk", run.cache_type, "-ctv", run.cache_type]
    if run.adapters:  # a line of CSV
        words += ["--lora", ",".join('"' + str(file).replace('"', '""') + '"' for file in run.adapters)]
    if run.kernel:
        words += ["--override-kv", f"tritforge.kernel=str:{run.kernel}"]
    if run.workers:
        words += ["--rpc", ",".join(map(str, run.workers)), "-ngl", "all"]
    if run.verbose:
        words += ["-lv", "4"]
    return words


def server_command(bin_dir: Path, run: Run) -> list[str]:
    words = [str(program(bin_dir, SERVER)), *model_arguments(run)]
    words += ["--alias", re.sub(r'[,"]', "-", run.name)]  # llama.cpp reads a list
    words += ["--ui" if run.chat_page else "--no-ui", "-n", str(run.max_tokens)]
    words += ["--reasoning", "on" if run.think else "off"]
    if "LLAMA_ARG_THINK_BUDGET_MESSAGE" not in os.environ:
        words += ["--reasoning-budget-message", f" - {CLOSING_WORDS}"]  # a budget of 0 skips its first token
    # Each request brings its sampling. These are for /props, and for the routes that are passed through.
    for name, value in run.default_sampling.given().items():
        words += [SAMPLING_FLAGS[name][0], str(value)]
    # Each conversation has its own context, so none can crowd out another; and no prompts pile up in memory.
    words += ["--parallel", str(run.parallel), "--no-kv-unified", "--cache-ram", "0"]
    if keeps_whole_windows(run.model):
        words.append("--swa-full")
    if run.checkpoints is not None and "LLAMA_ARG_CTX_CHECKPOINTS" not in os.environ:
        words += ["--ctx-checkpoints", str(run.checkpoints)]
    if run.room > trained_tokens(run.model):
        words += _lifted_limit(run)
    if not run.chats:  # llama.cpp parses a template even when it has no use for one
        words += ["--chat-template", "chatml"]
    if embeds(run.model):
        words.append("--embeddings")
        if not pools_in_parts(run.model):
            words += ["-b", str(run.room), "-ub", str(run.room)]
    words += draft_arguments(run)
    # To llama.cpp, this origin means its own pages and no others.
    return [*words, *run.extra, "--cors-origins", "localhost", "--host", LOOPBACK, "--port", "0"]


def server_environment(run: Run, key: str) -> Mapping[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not _FOR_THE_GATEWAY.match(name) and (run.served or not _ONLY_WHEN_SERVED.match(name))
    }
    own = {ENGINE_KEY_VARIABLE: key, "TRITFORGE_PRINTS_PORT": "1"}  # anyone can read a command line
    own["TRITFORGE_ENCODER"] = str(run.encoder.path) if run.encoder else ""
    if run.workers:
        own[worker_key.VARIABLE] = run.worker_key
    return inherited | own | draft_variables(run) | (run.gpu.environment if run.gpu else {})


def _lifted_limit(run: Run) -> list[str]:
    """The server cuts a context to the trained length, from which the rotation's scaling is reckoned too."""
    prefix = run.model.architecture
    original = run.model.metadata.get(f"{prefix}.rope.scaling.original_context_length")
    lifted = f"{prefix}.context_length=int:{run.room}"
    return ["--override-kv", lifted, "--yarn-orig-ctx", str(original or trained_tokens(run.model))]
