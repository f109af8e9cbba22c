"""How hard and how long a model thinks. The engine closes reasoning that is over its budget or repeats."""

from collections.abc import Callable, Collection
from typing import Any

from tritforge.requests.errors import unsupported
from tritforge.requests.replies import Reply
from tritforge.requests.request import Request
from tritforge.runtime.engine import Json
from tritforge.runtime.engine_flags import GRAMMAR_FLAGS, value_of
from tritforge.runtime.run import NO_LIMIT, Run
from tritforge.shapes.settings import EFFORTS


def engine_fields(request: Request, run: Run, refused_efforts: Callable[[], Collection[str]]) -> Json:
    variables: Any = request.extra.get("chat_template_kwargs", {})
    fields: Json = {"chat_template_kwargs": {**variables, "enable_thinking": thinks(request, run)}}
    if effort := effort_of(request, run):
        fields["reasoning_effort"] = nearest_effort(effort, refused_efforts())
    if request.extra.get("grammar") or value_of(GRAMMAR_FLAGS, run.extra):  # it would bar the closing words
        if request.think_budget not in (None, NO_LIMIT) and thinks(request, run):
            unsupported("a budget for thinking beside a grammar", "give one of them, or a JSON schema")
        return fields
    # Without a budget, only this control makes the engine follow the reasoning, and so notice a repetition.
    control = request.extra.get("reasoning_control", True)
    return fields | {"reasoning_budget_tokens": budget_of(request, run), "reasoning_control": control}


def thinks(request: Request, run: Run) -> bool:
    return run.think if request.think is None else request.think


def effort_of(request: Request, run: Run) -> str | None:
    """None leaves it to the template."""
    if thinks(request, run):
        return request.effort or run.effort
    return request.effort if request.effort == "none" else None


def budget_of(request: Request, run: Run) -> int:
    return run.think_budget if request.think_budget is None else request.think_budget


def nearest_effort(effort: str, refused: Collection[str]) -> str:
    """Of two levels that are as near, the lower, since thinking is slow on a CPU."""
    if effort not in EFFORTS:  # it may be a word of the template's own
        return effort
    taken = (level for level in EFFORTS if level not in refused)
    return min(taken, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)), default=effort)


def why_closed(request: Request, run: Run, reply: Reply) -> str | None:
    if not reply.reasoning_closed:
        return None
    budget = budget_of(request, run)
    if budget == NO_LIMIT or reply.answer_tokens < budget:
        return "the reasoning was closed, because it repeated itself"
    return f"the reasoning was closed, to keep it within its budget of {budget} tokens"
