"""The server's log holds nothing that a request or an answer says."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tool_calls import TEMPLATE_WITH_TOOLS, WEATHER
from tritforge.convert.conversion import convert_file
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.runtime.process import start

SECRET = "SECRET"
TEMPLATE = (
    "{% if messages[0].content == 'raise SECRET' %}{{ raise_exception(messages[0].content) }}{% endif %}"
    + TEMPLATE_WITH_TOOLS
)
CHAT = {"messages": [{"role": "user", "content": SECRET}], "max_tokens": 2}
BAD_CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": SECRET}}
CHATS = [
    CHAT,
    {"messages": [{"content": SECRET}]},
    {"messages": [{"role": "user", "content": "raise SECRET"}]},
    {"messages": [{"role": "user", "content": [{"type": SECRET}]}]},
    {"messages": [{"role": "assistant", "tool_calls": [BAD_CALL]}, *CHAT["messages"]]},
    CHAT | {"tools": [{"type": SECRET}]},
    CHAT | {"tools": [WEATHER], "tool_choice": SECRET},
    CHAT | {"grammar": f"root ::= {SECRET} ("},
    CHAT | {"grammar": f'root ::= "{SECRET}" missing'},
    CHAT | {"json_schema": {"type": "string", "pattern": f"^(?={SECRET})$"}},
    CHAT | {"json_schema": {"$ref": SECRET}},
    CHAT | {"samplers": [SECRET]},
    CHAT | {"reasoning_format": SECRET},
    {
        "messages": [*CHAT["messages"], {"role": "assistant", "content": f"The capital of {SECRET}"}],
        "tools": [WEATHER],
        "tool_choice": "required",
        "max_tokens": 2,
    },
]
REQUESTS = [
    *(("/v1/chat/completions", json.dumps(chat)) for chat in CHATS),
    ("/v1/chat/completions", f'{{"messages": "{SECRET}'),
    ("/completion", json.dumps({"prompt": SECRET * 300})),
    ("/completion", json.dumps({"prompt": [{SECRET: SECRET}]})),
    ("/v1/messages", json.dumps(CHAT | {"system": f"x-anthropic-billing-header: {SECRET}"})),
    ("/v1/responses", json.dumps({"input": [{"type": SECRET}]})),
]


@pytest.fixture
def log_of(engine_bin, tmp_path):
    model = convert_file(BUNDLED_MODEL, tmp_path / "toy.gguf", quant="i2_s").path
    (tmp_path / "template.jinja").write_text(TEMPLATE, "utf-8")

    def run(requests, *options):
        command = [engine_bin / "llama-server", "-m", model, "-c", "256", "-t", "1", "--port", "0", *options]
        command += ["--host", "127.0.0.1", "--chat-template-file", tmp_path / "template.jinja"]
        with (tmp_path / "log").open("wb") as log:
            server = start(command, {"TRITFORGE_PRINTS_PORT": "1"}, subprocess.PIPE, log)
        with server:
            port = int(server.stdout.readline().split()[1])
            for path, body in requests:
                with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                    connection.request("POST", path, body)
                    connection.getresponse().read()
            printed, _ = server.communicate()
        return (printed + (tmp_path / "log").read_bytes()).decode()

    return run


def test_no_request_is_quoted_whatever_is_wrong_with_it(log_of):
    log = log_of(REQUESTS)
    assert SECRET not in log
    assert "got exception" in log and "failed to parse grammar" in log and "tokens per second" in log


def test_a_verbose_log_is_whole(log_of):
    log = log_of([REQUESTS[1], REQUESTS[7]], "-lv", "4")
    assert f'"content\\":\\"{SECRET}' in log and f"root ::= {SECRET}" in log
