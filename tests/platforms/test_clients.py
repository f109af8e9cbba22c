"""Real clients with the settings of docs/clients.md, each with an empty environment and no network."""

import json
import os
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from bundled import FRANCE, PARIS
from clients import FOLDER
from dressed import call_text, dress, qwen35_template
from random_ggufs import random_gguf
from toolchains import require
from tritforge.host.paths import ROOT

pytestmark = pytest.mark.clients

SECRET, END_OF_TURN = "the heron flies at noon", 2007
# The toy is no agent. Its template answers for it: a cue with these words, and a tool's result by quoting it.
CUES = {
    "Run cat": call_text("exec_command", cmd="cat note.txt"),
    "Set a goal": call_text("goals.create_goal", objective="Count herons"),
    "Read the note": call_text("read", filePath="note.txt"),
    "Replace the note": "note.txt\n```\nthe heron has landed\n```",
    "Ask the weather": call_text("weather", city="Rome"),
}
SCRIPT = """\
{%- if add_generation_prompt %}
    {%- set last = render_content(messages[-1].content, false) %}
    {{- '<|im_start|>assistant\\n<think>\\nLet me see.\\n</think>\\n\\n' }}
    {%- if messages[-1].role == 'tool' %}{{ 'The tool said: ' + last }}CUES{% else %}Hello{% endif %}
{%- endif %}"""


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    up = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert up == ["lo"], "`make test-clients` runs these in a network namespace of their own"


@pytest.fixture(scope="module")
def server(ready):
    cues = "".join(f"{{% elif {cue!r} in last %}}{{{{ {words!r} }}}}" for cue, words in CUES.items())
    template = qwen35_template().rpartition("{%- if add_generation_prompt %}")[0] + SCRIPT.replace(
        "CUES", cues
    )
    file = dress(ready.gguf, ready.cwd / "scripted.gguf", template=template)
    with ready.serve("-m", file, "--", "--logit-bias", f"{END_OF_TURN}+100") as server:
        yield server


@pytest.fixture(scope="module")
def many(ready):
    random_gguf(ready.home.models / "embedder.gguf", "qwen3-embedding")
    with ready.serve("--all") as server:
        yield server


class Desk:
    """A new user's home, with a project in it."""

    def __init__(self, home):
        self.home, self.project = home, home / "project"
        self.write("project/note.txt", SECRET + "\n")

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text, "utf-8")

    def run(self, program, *args, status=0, **env):
        env |= {"HOME": str(self.home), "PATH": f"{Path(require('node')).parent}:{os.defpath}"}
        done = subprocess.run(
            [program, *args],
            cwd=self.project,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def python(self, program, **env):
        return self.run(FOLDER / "libraries/bin/python", "-c", program, **env).stdout.splitlines()


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def documented(heading, server):
    """The first block of code under a heading of the manual, for this server."""
    section = (ROOT / "docs/clients.md").read_text("utf-8").partition(f"\n## {heading}\n")[2]
    return re.search(r"```\w*\n(.*?)```", section, re.DOTALL)[1].replace(
        "http://127.0.0.1:8080", server.shown
    )


def codex(desk, server, task, **options):
    desk.write(".codex/config.toml", documented("Codex CLI", server))
    desk.run(require("git"), "init", "--quiet")
    return desk.run(FOLDER / "agents/node_modules/.bin/codex", "exec", task, **options)


@pytest.mark.parametrize(("task", "result"), [("Run cat", SECRET), ("Set a goal", "Count herons")])
def test_codex_calls_a_tool(desk, server, task, result):
    said = codex(desk, server, task).stdout
    assert said.startswith("The tool said: ") and result in said


def test_codex_knows_an_overflow(desk, server):
    assert "ran out of room" in codex(desk, server, "7" * 66000, status=1).stderr


def test_opencode_calls_a_tool(desk, server):
    desk.write("project/opencode.json", documented("opencode", server))
    said = desk.run(FOLDER / "agents/node_modules/.bin/opencode", "run", "Read the note").stdout
    assert "The tool said: " in said and SECRET in said


def test_aider_edits_a_file(desk, server):
    desk.write("project/.aider.conf.yml", documented("aider", server))
    desk.run(FOLDER / "aider/bin/aider", "--yes-always", "--message", "Replace the note", "note.txt")
    assert (desk.project / "note.txt").read_text("utf-8") == "the heron has landed\n"


def test_langchain(desk, server, many):
    program = """
from typing import Literal
from langchain_core.tools import tool
from langchain_ollama import ChatOllama, OllamaEmbeddings
from pydantic import BaseModel

class Place(BaseModel):
    city: Literal["Paris"]

@tool
def weather(city: str) -> str:
    "The weather."
    return f"Sun in {city}"

toy = ChatOllama(model="tiny-ternary-chat", base_url=MANY, validate_model_on_init=True)
for each in chat, toy:
    print("".join(part.text for part in each.stream(QUESTION)), end=" ")
    print(each.with_structured_output(Place).invoke(QUESTION))
for each in embeddings, OllamaEmbeddings(model="embedder", base_url=MANY):
    print(len(each.embed_query("a")))
agents = [ChatOpenAI(base_url=ONE + "/v1", api_key="none", use_responses_api=r) for r in (False, True)]
for each in [*agents, ChatOllama(model="a", base_url=ONE)]:
    agent, messages = each.bind_tools([weather]), [("user", "Ask the weather")]
    called = agent.invoke(messages)
    print(agent.invoke([*messages, called, weather.invoke(called.tool_calls[0])]).text)
"""
    names = f"ONE, MANY, QUESTION = {server.shown, many.shown, FRANCE.strip()}\n"
    settings = documented("LangChain", many).replace("EMBEDDING-MODEL", "embedder")
    assert desk.python(names + settings + program) == [
        *[f"{PARIS.strip()} city='Paris'"] * 2,
        *["256"] * 2,
        *["The tool said: Sun in Rome"] * 3,
    ]


def test_the_ollama_client(desk, server, many):
    program = """
import ollama

def weather(city: str) -> str:
    "The weather."

toy = "tiny-ternary-chat"
print(client.generate(toy, "What is the capital of France?").response)
print(client.generate(toy, "Hi", format={"const": 1}).response.strip())
print(len(client.embed("embedder", ["a", "b"]).embeddings), client.show(toy).details.family)
print(*sorted(m.model for m in client.list().models), toy + ":latest" in [m.name for m in client.ps().models])
messages = [{"role": "user", "content": "Ask the weather"}]
parts = [part.message for part in ollama.chat("a", messages, tools=[weather], think=True, stream=True)]
(called,) = [part for part in parts if part.tool_calls]
print("".join(part.thinking or "" for part in parts), called.tool_calls[0].function.arguments)
result = {"role": "tool", "tool_name": "weather", "content": "Sun"}
print(ollama.chat("a", [*messages, called, result], tools=[weather]).message.content)
"""
    assert desk.python(documented("Ollama's clients", many) + program, OLLAMA_HOST=server.shown) == [
        *[PARIS.strip()] * 2,
        "1",
        "2 llama",
        "embedder:latest tiny-ternary-chat:latest True",
        "Let me see. {'city': 'Rome'}",
        "The tool said: Sun",
    ]


def test_lm_eval_scores_choices(desk, ready):
    cities = ["Paris", "Rome", "Berlin"]
    rows = [{"land": land, "city": at} for at, land in enumerate(["France", "Italy", "Germany"])]
    desk.write("project/rows.jsonl", "\n".join(map(json.dumps, rows)))
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "<|begin_of_text|><|im_start|>user\nWhat is the capital of {{land}}?<|im_end|>\n"
        "<|im_start|>assistant\nThe capital of {{land}} is",
        "doc_to_choice": cities,
        "doc_to_target": "city",
    }
    desk.write("project/capitals.yaml", json.dumps(task))
    with ready.serve() as server:
        program, *args = documented("lm-eval", server).replace("TASK", "capitals.yaml").split()
        said = desk.run(FOLDER / "libraries/bin" / program, *args).stdout
    assert re.search(r"\|acc +\|[^|]*\| *1(\.0*)?\|", said), said
