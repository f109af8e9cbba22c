"""What the engine is told for a request, and whether its answer keeps the request's promise.

The command line, Python and the gateway all go through these. What a request asks for is done or refused.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tritforge.requests import history, probes, reasoning
from tritforge.requests.errors import AnswerError, RequestError, unsupported
from tritforge.requests.marks import prefix_marks
from tritforge.requests.media import MediaReader
from tritforge.requests.replies import Reply
from tritforge.requests.request import Request
from tritforge.requests.tools import Tools, with_listed_arguments
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run
from tritforge.runtime.sampling import Sampling
from tritforge.runtime.traits import embeds


@dataclass(frozen=True)
class Abilities:
    """Those that only the engine knows, since it reads the chat template and loads any encoder."""

    tools: bool
    media: frozenset[str]
    late_system: bool = True
    json_arguments: bool = True
    reasons: bool = False
    refused_efforts: frozenset[str] = frozenset()

    @classmethod
    def of(cls, props: Json, render: probes.Render) -> "Abilities":
        """From the engine's /props."""
        template, senses = props["chat_template_caps"], props["modalities"]
        return cls(
            tools=template["supports_tools"] or template["supports_tool_calls"],
            media=frozenset(name for name in senses if senses[name]),
            refused_efforts=frozenset(template["reasoning_effort_rejected"]),
            reasons="think" in props["chat_template"],
            late_system=probes.keeps_system_messages(render),
            json_arguments=probes.writes_json_arguments(render),
        )


def engine_body(request: Request, run: Run, abilities: Callable[[], Abilities]) -> Json:
    """For the engine's routes for chats or completions. Few requests need `abilities`."""
    require_text_model(run)
    body: Json = {**request.extra, **sampling_of(request, run).given(), **_form(request, abilities)}
    if request.max_tokens is not None:
        body["n_predict"] = request.max_tokens
    if request.stop:
        body["stop"] = list(request.stop)
    media = MediaReader(run, lambda: abilities().media)
    if request.messages is None:
        if request.tools:
            unsupported("'tools' beside a prompt", "give messages")
        return body | {"prompt": media.prompt(request.prompt)}

    body["messages"] = _messages(request.messages, run.system, media, abilities)
    if run.prefixes and (marks := prefix_marks(request)):
        body.setdefault("prefix_marks", marks)
    body |= reasoning.engine_fields(request, run, lambda: abilities().refused_efforts)
    return body | (_tools(request.tools, request, abilities) if request.tools else {})


def require_text_model(run: Run) -> None:
    if embeds(run.model):  # which has no trained head, and would answer nonsense
        raise RequestError(
            f"{run.name} is an embedding model, which writes no text", remedy="ask it for embeddings"
        )


def sampling_of(request: Request, run: Run) -> Sampling:
    return run.sampling.resolve(
        request.sampling, think=reasoning.thinks(request, run), prefer_greedy=bool(request.choices)
    )


def finish(request: Request, run: Run, reply: Reply) -> None:
    """Complete a reply whose last event has come. Raise if the model ended it in a form that was ruled out.

    One that was cut short says so in `stop`, and is not judged here.
    """
    limit = run.max_tokens if request.max_tokens is None else request.max_tokens
    is_full = reply.prompt_tokens + reply.answer_tokens >= run.room
    if reply.stop == "length" and is_full and reply.answer_tokens != limit:
        reply.stop = "context"
    if request.choices and reply.text not in request.choices:  # so it came as a JSON string
        with suppress(ValueError):
            reply.text = str(json.loads(reply.text))
    if not reply.is_cut_short:
        _check_form(request, reply)


def require_whole(request: Request, reply: Reply, limit_flag: str, context_flag: str) -> None:
    """For callers that would take a cut-off answer in a fixed form for a sound one."""
    is_cut = reply.stop in ("length", "context") and request.has_fixed_form
    if is_cut and (_fault(request, reply) or _next_characters(request, reply)):
        raise AnswerError(
            f"the answer was cut short after {reply.answer_tokens} tokens, before it had the form asked for",
            remedy=f"raise {limit_flag if reply.stop == 'length' else context_flag}",
        )


def _check_form(request: Request, reply: Reply) -> None:
    if fault := _fault(request, reply):
        remedy = (
            "leave out the stop texts" if request.stop else "say in the prompt what is wanted, or ask again"
        )
        raise AnswerError(fault, remedy=remedy)
    if any(stop[0] in _next_characters(request, reply) for stop in request.stop if stop):
        raise AnswerError("a stop text may have cut the answer short", remedy="leave it out")


def _next_characters(request: Request, reply: Reply) -> str:
    """Those with which a sound answer could go on, since the start of a number or a choice can be one too."""
    if request.schema and re.fullmatch(r"\s*[-\d.eE+]+", reply.text):
        return "0123456789.eE"
    longer = (choice for choice in request.choices if choice.startswith(reply.text))
    return "".join(choice[len(reply.text) :][:1] for choice in longer)


def _fault(request: Request, reply: Reply) -> str | None:
    if request.tools and reply.tool_calls:
        for function in (call["function"] for call in reply.tool_calls):
            schema = request.tools.strict.get(function["name"])
            if schema and (fault := schema.fault(function["arguments"])):
                return f"the call of {function['name']} is wrong: {fault}"
    elif request.tools and request.tools.choice == "required":
        return "the answer holds no call, though 'tool_choice' forces one"
    elif request.choices and reply.text not in request.choices:
        return f"the answer {reply.text[:80]!r} is none of the choices"
    elif request.schema and (fault := request.schema.fault(_whole_text(request, reply))):
        return fault
    return None


def _whole_text(request: Request, reply: Reply) -> str:
    """A stream leaves out the start of the answer, where the request has given it."""
    last = request.messages[-1] if request.messages else {}
    if last.get("role") != "assistant" or not reply.is_streamed or request.extra.get("echo"):
        return reply.text
    start = last.get("content") or ""
    return (start if isinstance(start, str) else "".join(part.get("text", "") for part in start)) + reply.text


def _form(request: Request, abilities: Callable[[], Abilities]) -> Json:
    if request.has_fixed_form and request.extra.get("grammar"):
        unsupported("a grammar beside a JSON schema", "give one of them")
    # A grammar would leave no room for reasoning, and a schema does.
    if request.choices and request.messages is not None and abilities().reasons:
        return {"json_schema": {"enum": list(request.choices)}}
    if request.choices:  # a grammar's strings have JSON's escapes
        return {
            "grammar": "root ::= " + " | ".join(json.dumps(c, ensure_ascii=False) for c in request.choices)
        }
    return {"json_schema": request.schema.for_engine} if request.schema else {}


def _tools(tools: Tools, request: Request, abilities: Callable[[], Abilities]) -> Json:
    if tools.choice != "none" and not abilities().tools:
        raise RequestError(
            "this model's chat template has no tool calls, so the model would never see the tools",
            remedy="leave them out, ask for a JSON schema, or use a model that calls tools",
        )
    if tools.choice == "required" and request.has_fixed_form:
        unsupported("a forced 'tool_choice' beside a response format", "give one of them")
    shown = tools.shown if abilities().json_arguments else with_listed_arguments(tools.shown)
    body: Json = {"tools": list(shown), "tool_choice": tools.choice}
    return body if tools.parallel is None else body | {"parallel_tool_calls": tools.parallel}


def _messages(
    given: Sequence[Json], system: str | None, media: MediaReader, abilities: Callable[[], Abilities]
) -> list[Json]:
    messages = history.with_readable_parts(list(map(history.with_sound_calls, given)), media.parts)
    if system and messages and messages[0]["role"] not in history.INSTRUCTIONS:
        messages.insert(0, {"role": "system", "content": system})
    if history.has_late_instructions(messages) and not abilities().late_system:
        return history.with_one_system_message(messages)
    return messages
