"""A folder that `ollama create` takes: a stock GGUF file, and a Modelfile with its template and settings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tritforge.errors import ModelError
from tritforge.export.folder import GGUF, check_replaceable, write_export
from tritforge.export.go_template import Frame, find_frame
from tritforge.export.stock_file import arithmetic_objection, plan_stock_file, tokenizer_objection
from tritforge.formats.ggml_types import Q1_0
from tritforge.formats.gguf_header import Array, Header
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT, Reporter
from tritforge.runtime.engine import Engine, Json, RefusedError
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.planning import plan_check
from tritforge.runtime.run import Run
from tritforge.runtime.traits import AGENT_TOKENS, embeds, trained_tokens
from tritforge.store.model_settings import model_settings

_TEMPLATE_KEY = "tokenizer.chat_template"
# Jinja's trim_blocks drops the line break with the comment.
_DISTINCTION = (
    "{# On import, Ollama replaces a chat template with one of its own if the two differ in fewer than a "
    "hundred characters, even where they write different prompts. This comment is long enough to keep the "
    "template below from being taken for any of them. #}\n"
)
_CONTROL = 3
# Each is written, since Ollama's defaults differ from ours, above all in a repeat penalty of 1.1.
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "presence_penalty")


def export_to_ollama(home: Home, run: Run, folder: Path, force: bool, reporter: Reporter) -> Path:
    """Return the Modelfile."""
    check_replaceable(folder)
    header = run.model

    def judge(objection: str | None) -> None:
        if objection and not force:
            raise ModelError(
                f"Ollama would compute {header.path} wrongly: {objection}",
                remedy="use `tritforge serve`, or add --force to export it all the same",
            )
        if objection:
            reporter.warn(f"Ollama will compute this model wrongly, if at all: {objection}")

    judge(arithmetic_objection(header))
    parameters = _parameters(home, run)
    with reporter.step("Trying the tokenizer and the chat template"):
        judge(tokenizer_objection(home, header, reporter))
        chats = header.has_chat_template and not embeds(header)
        frame, is_faithful = _frame(home, header) if chats else (None, True)
    commands = [f"FROM ./{GGUF}"]
    if is_faithful:
        commands.append(f'TEMPLATE """{frame.in_go() if frame else "{{ .Prompt }}"}"""')
    else:  # without a TEMPLATE, Ollama renders the file's own
        header = _with_distinct_template(header)
    commands += [f'PARAMETER stop "{stop}"' for stop in _stops(header, frame)]
    commands += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    planned = plan_stock_file(header, reporter)
    if not is_faithful or any(tensor.type_id == Q1_0 for tensor in planned.tensors):
        reporter.note("This model needs Ollama 0.30 or newer.")
    return write_export(folder, planned, "\n".join(commands) + "\n", reporter)


def _with_distinct_template(header: Header) -> Header:
    template = _DISTINCTION + str(header.metadata[_TEMPLATE_KEY]).removeprefix(_DISTINCTION)
    return replace(header, metadata=header.metadata | {_TEMPLATE_KEY: template})


def _frame(home: Home, header: Header) -> tuple[Frame | None, bool]:
    with Engine(home.bin, plan_check(header), SILENT, EngineLog(home.log(Log.CHECK))) as engine:

        def render(messages: list[Json]) -> str:
            try:
                return str(engine.ask("/apply-template", {"messages": messages})["prompt"])
            except RefusedError:
                return ""

        return find_frame(render)


def _parameters(home: Home, run: Run) -> dict[str, str]:
    """The context is what the model wants, whatever memory is free here."""
    sampling = run.default_sampling.given()
    context = min(model_settings(home, run.model).context or AGENT_TOKENS, trained_tokens(run.model))
    return {name: f"{sampling[name]:g}" for name in _SAMPLING} | {"num_ctx": str(context)}


def _stops(header: Header, frame: Frame | None) -> list[str]:
    """The file's stop tokens, and the control token that ends an answer in the template."""

    def listed(key: str) -> list[Any]:
        value = header.metadata.get(f"tokenizer.{key}")
        return value.values() if isinstance(value, Array) else [value] * (value is not None)

    tokens = listed("ggml.tokens")
    ids = [index for role in ("eos", "eot", "eom") for index in listed(f"ggml.{role}_token_id")]
    stops = [tokens[index] for index in (*ids, *listed("tritforge.stop_ids")) if index < len(tokens)]
    controls = (
        token for token, kind in zip(tokens, listed("ggml.token_type"), strict=False) if kind == _CONTROL
    )
    stops += [token for token in controls if frame and frame.after_answer.lstrip().startswith(token)]
    return [stop for stop in dict.fromkeys(stops) if stop.isprintable() and '"' not in stop]
