"""The fields, roles and kinds of tool that real clients send, with short texts."""

PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
CLOSED = PATH | {"additionalProperties": False}
SYSTEM, USER = {"role": "system", "content": "Help."}, {"role": "user", "content": "Read it."}


def _item(role, kind="input_text"):
    return {"type": "message", "id": "m", "role": role, "content": [{"type": kind, "text": "Read it."}]}


def _flat(name, strict=False):
    return {"type": "function", "name": name, "description": "Reads.", "strict": strict, "parameters": CLOSED}


def _nested(parameters, **more):
    return {"type": "function", "function": {"name": "read", "parameters": parameters, **more}}


_CODEX = {
    "stream": True,
    "store": False,
    "input": [_item("developer"), _item("developer"), _item("user"), _item("user")],
    "tools": [
        _flat("exec_command"),
        {"type": "namespace", "name": "goals", "description": "Goals.", "tools": [_flat("get_goal")]},
        {"type": "custom", "name": "apply_patch", "format": {"type": "text"}},
        {"type": "web_search", "external_web_access": False},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"summary": "auto"},
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "k",
    "client_metadata": {"thread_id": "t"},
}
_LATER = [
    {
        "type": "reasoning",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "Hmm"}],
        "encrypted_content": "",
    },
    _item("assistant", "output_text") | {"status": "completed"},
    {"type": "function_call", "call_id": "c", "namespace": "goals", "name": "get_goal", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "None"},
    {"type": "function_call_output", "namespace": "agent", "name": "goal_objective", "output": "Read it."},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}], "content": None},
    {"role": "assistant", "content": "Done."},
    _item("developer"),
    _item("user"),
]
_OPENCODE = {"max_tokens": 32000, "stream": True, "stream_options": {"include_usage": True}}
_ANSWER = {"role": "assistant", "content": "Done."}
_CHAT = "/v1/chat/completions"
_TWO = {"options": {"num_predict": 2}}

REPLAYS = {
    "Codex": ("/v1/responses", _CODEX),
    "Codex, later": ("/v1/responses", _CODEX | {"input": _CODEX["input"] + _LATER}),
    "opencode's title": (_CHAT, _OPENCODE | {"messages": [SYSTEM, USER, USER]}),
    "opencode": (
        _CHAT,
        _OPENCODE
        | {
            "messages": [SYSTEM, USER, _ANSWER | {"reasoning_content": "Hmm"}, USER],
            "tools": [_nested(PATH | {"$schema": "https://json-schema.org/draft/2020-12/schema"})],
            "tool_choice": "auto",
        },
    ),
    "aider": (_CHAT, {"messages": [SYSTEM, USER, _ANSWER, USER], "stream": True, "temperature": 0}),
    "LangChain's schema": (
        _CHAT,
        {
            "messages": [USER],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "P", "schema": CLOSED, "strict": True},
            },
        },
    ),
    "LangChain's tool": (
        _CHAT,
        {
            "messages": [USER],
            "tools": [_nested(PATH)],
            "tool_choice": {"type": "function", "function": {"name": "read"}},
            "parallel_tool_calls": False,
        },
    ),
    "Pydantic AI's chat": (
        _CHAT,
        {"messages": [USER], "tools": [_nested(CLOSED, strict=True)], "tool_choice": "required"},
    ),
    "Pydantic AI's response": (
        "/v1/responses",
        {"input": [USER], "tools": [_flat("read", True)], "tool_choice": "required"},
    ),
    "ollama's chat": ("/api/chat", {"stream": False, "messages": [USER], "tools": []} | _TWO),
    "ollama's generate": ("/api/generate", {"stream": False, "prompt": "Read it."} | _TWO),
}
