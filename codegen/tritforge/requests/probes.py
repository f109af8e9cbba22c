"""What a chat template does, found by letting it render small conversations."""

import re
from collections.abc import Callable

from tritforge.runtime.engine import Json

Render = Callable[[Json], str]
"""The prompt for a request's body. It is empty if the template refuses."""


def keeps_system_messages(render: Render) -> bool:
    """Whether each stays where it is. Some templates refuse later ones, drop them, or move them up."""
    roles = ("system", "system", "user", "assistant", "user", "system")
    messages = [{"role": role, "content": f"probe{at}"} for at, role in enumerate(roles)]
    return re.findall(r"probe\d", render({"messages": messages})) == [each["content"] for each in messages]


def writes_json_arguments(render: Render) -> bool:
    """Others, such as Qwen3.5's, put each argument of a call between tags."""
    function = {"name": "probe", "arguments": '{"key": "value"}'}
    call = {"id": "call00001", "type": "function", "function": function}
    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Done", "tool_call_id": call["id"]},
    ]
    return bool(re.search(r'"key": ?"value"', render({"messages": messages})))
