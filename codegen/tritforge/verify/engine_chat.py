"""The prompts that the engine makes of conversations."""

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
from tritforge.runtime.refusals import Code, find_refusal

_LONGEST_FAULT = 200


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
    except RefusedError as refused:
        return Chat(prompts, (refused.refusal or refused).cause[-_LONGEST_FAULT:])
    except EngineError as fault:
        log = fault.log.read_text("utf-8") if fault.log else ""
        return Chat(prompts, _fault(log, Code.TEMPLATE_INVALID), ending=fault.cause)
    return Chat(prompts, tool_template_fault=_fault("".join(engine.log), Code.TOOL_TEMPLATE_INVALID))


def _fault(log: str, code: Code) -> str:
    refusal = find_refusal(log, code)
    return refusal.cause[-_LONGEST_FAULT:] if refusal else ""
