"""A folder that `ollama create` takes: a stock GGUF file, and a Modelfile with its template and settings."""

from pathlib import Path
from typing import Any

from tritforge.errors import ModelError
from tritforge.export.go_template import Frame, find_frame
from tritforge.export.stock_file import arithmetic_objection, tokenizer_objection, write_stock_file
from tritforge.formats.gguf_header import Array, Header
from tritforge.host.files import digest, write_if_changed
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT, Reporter
from tritforge.runtime.families import embeds, sampling_defaults, trained_tokens, wanted_context
from tritforge.runtime.inference import Inference
from tritforge.runtime.private import Json, RefusedError, private_server
from tritforge.runtime.server import Serving

_MARK = "# Written by tritforge export, which replaces it only while it is unedited: "
_GGUF = "model.gguf"
_CONTROL = 3
# llama.cpp's defaults, and so ours. Ollama's differ, above all in a repeat penalty of 1.1.
_SAMPLING = {
    "temp": 0.8,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "penalty_repeat": 1,
    "presence_penalty": 0,
}
_OLLAMAS_NAMES = {"temp": "temperature", "penalty_repeat": "repeat_penalty"}


def export_to_ollama(home: Home, header: Header, folder: Path, force: bool, reporter: Reporter) -> Path:
    """Return the Modelfile."""
    modelfile = folder / "Modelfile"
    first, _, rest = (modelfile.read_text("utf-8", "replace") if modelfile.is_file() else "").partition("\n")
    is_ours = first == _MARK + digest(rest)
    if not is_ours and (taken := [file for file in (modelfile, folder / _GGUF) if file.exists()]):
        raise ModelError(f"{taken[0]} would be overwritten", remedy="give another folder with -o")

    def judge(objection: str | None) -> None:
        if objection and not force:
            raise ModelError(
                f"Ollama would compute {header.path} wrongly: {objection}",
                remedy="use `tritforge serve`, or add --force to export it all the same",
            )
        if objection:
            reporter.warn(f"Ollama will compute this model wrongly, if at all: {objection}")

    judge(arithmetic_objection(header))
    with reporter.step("Trying the tokenizer and the chat template"):
        judge(tokenizer_objection(home, header, reporter))
        chats = header.has_chat_template and not embeds(header)
        frame, is_faithful = _frame(home, header) if chats else (None, True)
        judge(None if is_faithful else "its chat template does more than put fixed text around each turn")
    write_if_changed(modelfile, _modelfile(header, frame))  # first, since it claims the folder
    write_stock_file(header, folder / _GGUF, reporter)
    return modelfile


def _frame(home: Home, header: Header) -> tuple[Frame | None, bool]:
    run = Inference(header, 1, 0, 256, extra=["--no-warmup"])
    with private_server(home, run, Serving(0, 1), SILENT, Log.CHECK) as server:

        def render(messages: list[Json]) -> str:
            try:
                return str(server.ask("/apply-template", {"messages": messages})["prompt"])
            except RefusedError:
                return ""

        return find_frame(render)


def _modelfile(header: Header, frame: Frame | None) -> str:
    lines = [f"FROM ./{_GGUF}", f'TEMPLATE """{frame.in_go() if frame else "{{ .Prompt }}"}"""']
    lines += [f'PARAMETER stop "{stop}"' for stop in _stops(header, frame)]
    own = sampling_defaults(header)
    lines += [
        f"PARAMETER {_OLLAMAS_NAMES.get(key, key)} {own.get(key, usual):g}"
        for key, usual in _SAMPLING.items()
    ]
    lines += [f"PARAMETER num_ctx {wanted_context(header) or min(4096, trained_tokens(header))}"]
    text = "\n".join(lines) + "\n"
    return f"{_MARK}{digest(text)}\n{text}"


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
