"""The prompts that the engine makes of conversations."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tritforge.errors import EngineError
from tritforge.formats.gguf_header import Header
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.runtime.engine import Engine, Json, RefusedError
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.planning import plan_check

_BAD_TEMPLATE = re.compile(
    "(?:common_chat_templates_init: error|chat template parsing error): (.*)", re.DOTALL
)
_BAD_TOOL_TEMPLATE = re.compile(r"failed to parse tool use chat template \(ignoring it\): (.*)", re.DOTALL)
_NEXT_MESSAGE = re.compile(r"\d+\.\d\d\.\d{3}\.\d{3} [EWI] ")


class Chat(NamedTuple):
    prompts: list[list[int]]  # one for each conversation that it reached
    template_fault: str = ""
    tool_template_fault: str = ""
    ending: str = ""  # why it did not reach them all


def engine_chat(home: Home, header: Header, conversations: Sequence[Sequence[Json]]) -> Chat:
    """Nothing is evaluated."""
    prompts: list[list[int]] = []
    try:
        with Engine(home.bin, plan_check(header), SILENT, EngineLog(home.log(Log.CHECK))) as engine:
            for messages in conversations:
                prompts.append(engine.prompt_ids(messages))
    except RefusedError as refusal:
        return Chat(
            prompts,
            _shortened(refusal.cause.removeprefix("The model's chat template refused the conversation: ")),
        )
    except EngineError as fault:
        log = fault.log.read_text("utf-8") if fault.log else ""
        return Chat(prompts, _reason(_BAD_TEMPLATE, log), ending=fault.cause)
    return Chat(prompts, tool_template_fault=_reason(_BAD_TOOL_TEMPLATE, "".join(engine.log)))


def _reason(message: re.Pattern[str], log: str) -> str:
    found = message.search(log)
    return _shortened(_NEXT_MESSAGE.split(found[1])[0]) if found else ""


def _shortened(said: str) -> str:
    """llama.cpp's Jinja quotes the source over several lines."""
    return " ".join(said.split())[-200:]
