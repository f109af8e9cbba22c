"""Trying a chat template on sample conversations."""

import json
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tritforge.convert.vocabulary.chat_templates import DEFAULT, TOOL_USE, Template
from tritforge.convert.vocabulary.template_variables import Variables
from tritforge.host.commands import dying_with_us, ending

Sample = dict[str, Any]

QUESTION = "Which river runs through the old town today"
_SYSTEM = {"role": "system", "content": "Answer briefly"}
USER: Sample = {"role": "user", "content": QUESTION}
TIMEOUT_SECONDS = 30

_PARAMETERS = {
    "type": "object",
    "properties": {"town": {"type": "string", "description": "Its name"}},
    "required": ["town"],
}
_TOOL = {
    "type": "function",
    "function": {"name": "find_river", "description": "Finds a town's river", "parameters": _PARAMETERS},
}
# A template may insist on a system message, on content in parts or on tools, and may as well reject them.
_PART = {"type": "text", "text": QUESTION, "source_lang_code": "en", "target_lang_code": "de"}
_CONVERSATIONS: list[list[Any]] = [[USER], [_SYSTEM, USER], [USER | {"content": [_PART]}]]
_PLAIN: list[Sample] = [{"messages": messages} for messages in _CONVERSATIONS]
_OFFER = {"tools": [_TOOL], "functions": json.dumps([_TOOL]), "datetime": "Jan 01 2025"}
_WITH_TOOLS = [sample | _OFFER for sample in _PLAIN]
# The others are chosen by name, with variables of their own, so no sample is sure to suit them.
_SAMPLES = {DEFAULT: _PLAIN + _WITH_TOOLS, TOOL_USE: _WITH_TOOLS}


class Rendering(NamedTuple):
    text: str | None
    fault: str


def check_template(name: str, template: Template, variables: Variables) -> set[str]:
    """Refuse a template that could not give a model the user's message. Return the names that it reads."""
    if not template.text.strip():
        raise template.refusal("is empty")
    names, renderings = render(template, variables, _SAMPLES.get(name, []))
    if not names:
        raise template.refusal(f"is plain text, not a template (it begins {template.text.strip()[:60]!r})")
    if renderings and not any(QUESTION.lower() in (text or "").lower() for text, _ in renderings):
        raise template.refusal(renderings[0].fault or "leaves the user's message out of the prompt")
    return names


def render(
    template: Template, variables: Variables, samples: list[Sample]
) -> tuple[set[str], list[Rendering]]:
    """The names that the template reads, and what transformers would make of each sample's variables."""
    always = {"tools": None, "documents": None, "add_generation_prompt": True}
    request = {"source": template.text, "contexts": [always | variables | sample for sample in samples]}
    try:
        answer = _ask_sandbox(json.dumps(request))
    except subprocess.TimeoutExpired:
        raise template.refusal(f"does not finish in {TIMEOUT_SECONDS} seconds") from None
    except subprocess.CalledProcessError as error:
        raise template.refusal(f"crashes Jinja ({ending(error.returncode)})", error.stderr[-400:]) from None
    if "fault" in answer:
        raise template.refusal(answer["fault"])
    return set(answer["names"]), [Rendering(r.get("text"), r.get("fault", "")) for r in answer["results"]]


@lru_cache(maxsize=16)
def _ask_sandbox(request: str) -> Any:
    child = subprocess.run(
        [sys.executable, Path(__file__).with_name("template_sandbox.py")],
        input=request,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=True,
        timeout=TIMEOUT_SECONDS,
        preexec_fn=dying_with_us(),
    )
    return json.loads(child.stdout)
