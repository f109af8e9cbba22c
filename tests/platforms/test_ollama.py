"""Exported models in conda-forge's Ollama and llama.cpp, on loopback."""

import os
import shlex
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from bundled import CHATS
from conda import conda_prefix
from engine_tools import ask, listening

pytestmark = pytest.mark.ollama

# It writes the usual prompts, in a way that Ollama does not recognise.
UNUSUAL = (
    "{%- set open, close = '<|im_' ~ 'start|>', '<|im_' ~ 'end|>' -%}{{ bos_token }}"
    "{%- macro turn(who) -%}{{ open ~ who ~ '\\n' }}{%- endmacro -%}"
    "{%- for each in messages -%}{{ turn(each.role) ~ each.content ~ close ~ '\\n' }}{%- endfor -%}"
    "{{ turn('assistant') if add_generation_prompt }}"
)
# Ollama's language is given only templates whose text does not depend on the conversation.
TEMPLATES = {
    "unusual": UNUSUAL,
    "jinja only": UNUSUAL + "{{ 'Be brief.' if 'Three?' in messages[-1].content }}",
}


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    program, folder = (
        conda_prefix("ollama", "ollama=*=cpu*") / "bin/ollama",
        tmp_path_factory.mktemp("ollama"),
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
        "PATH": os.defpath,
    }
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen([program, "serve"], env=env, stdout=log, stderr=log) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(ConnectionError):
                    ask(port, "/api/version")
                    break
                time.sleep(0.1)
            yield port, env | {"PATH": str(program.parent)}
        finally:
            server.terminate()


@pytest.fixture(scope="module", params=["usual", *TEMPLATES, "q2_0"])
def exported(request, module_user):
    folder = module_user.copy_of_demo(request.param)
    if request.param in TEMPLATES:
        (folder / "chat_template.jinja").write_text(TEMPLATES[request.param], "utf-8")
    module_user.setup("-md", folder, "-q", "q2_0" if request.param == "q2_0" else "i2_s")
    return shlex.split(module_user.tritforge("export", folder, "--to", "ollama").stdout)


def test_ollama_gives_our_replies(module_user, ollama, exported):
    port, env = ollama
    version = [int(number) for number in ask(port, "/api/version")[1]["version"].split(".")[:2]]
    if version < [0, 30] and "TEMPLATE" not in (module_user.cwd / exported[-1]).read_text("utf-8"):
        pytest.skip("this Ollama reads no Jinja template")
    subprocess.run(exported, cwd=module_user.cwd, env=env, check=True, capture_output=True)
    assert any(len(case["messages"]) > 2 for case in CHATS)
    for case in CHATS:
        options = {"temperature": 0, "num_predict": len(case["reply_ids"]), "num_thread": 1}
        request = {"model": exported[2], "messages": case["messages"], "stream": False, "options": options}
        status, answer = ask(port, "/api/chat", request)
        assert status == 200, answer
        assert (answer["message"]["content"], answer["prompt_eval_count"]) == (
            case["reply"],
            len(case["prompt_ids"]),
        )


def test_stock_llama_cpp_gives_our_replies(module_user, exported):
    server = conda_prefix("llama.cpp", "llama.cpp=*=cpu*") / "bin/llama-server"
    file = (module_user.cwd / exported[-1]).with_name("model.gguf")
    with listening(server, "-m", file, "-t", 1, "-c", 1024, "--jinja") as port:
        for case in CHATS:
            request = {"messages": case["messages"], "temperature": 0, "max_tokens": len(case["reply_ids"])}
            assert (
                ask(port, "/v1/chat/completions", request)[1]["choices"][0]["message"]["content"]
                == case["reply"]
            )
