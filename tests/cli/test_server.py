"""The server, as the openai client and less careful ones see it."""

import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from bundled import CHATS, CONFIDENT, FRANCE, PARIS
from gguf_samples import republish
from sanitizers import assert_clean, put_sanitized_server
from tool_calls import TEMPLATE_WITH_TOOLS, WEATHER
from tritforge.engine.chat_page import SHIPPED
from tritforge.engine.source import PIN
from tritforge.errors import EngineError
from tritforge.gateway.access import Access
from tritforge.host.commands import STOP_SIGNALS
from tritforge.host.network import Address
from tritforge.host.outputs import Output

QUESTION, ANSWER = [{"role": "user", "content": FRANCE.strip()}], PARIS.strip()
KEY = "s3cret-k3y"


@pytest.fixture(scope="module", params=["plain", pytest.param("sanitized", marks=pytest.mark.sanitize)])
def host(request, ready, tmp_path_factory):
    if request.param == "plain":
        yield ready
        return
    reports = tmp_path_factory.mktemp("reports")
    put_sanitized_server(ready, reports)
    yield ready
    assert_clean(reports)


@pytest.fixture(scope="module")
def server(host):
    with host.serve("--parallel", 8) as server:
        yield server


def client_of(server, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)  # no proxy of the user's
    return openai.OpenAI(base_url=f"{server.shown}/v1", api_key=key, max_retries=0, http_client=direct)


@pytest.fixture(scope="module")
def client(server):
    return client_of(server)


def chat(client, messages=QUESTION, **more):
    return client.chat.completions.create(model="any", messages=messages, **more)


def reply(client, messages=QUESTION, **more):
    return chat(client, messages, **more).choices[0].message.content


def test_it_listens_on_loopback_and_runs_our_kernels(server, client):
    assert server.shown == f"http://127.0.0.1:{server.port}"
    (gateway,), (engine,) = (
        [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
        for process in (psutil.Process(server.launcher.pid), server.engine)
    )
    assert (gateway, engine.ip) == (("127.0.0.1", server.port), "127.0.0.1")
    assert "i2_s kernels on" in server.said()
    assert [model.id for model in client.models.list()] == ["tiny-ternary-chat"]
    without_page = server.ask("/")
    assert (without_page.status, b"tritforge serve --ui" in without_page.data) == (404, True)


def test_chats_have_the_ids_and_the_replies_of_training(client):
    for case in CHATS:
        answer = chat(client, case["messages"], max_tokens=len(case["reply_ids"]))
        assert answer.choices[0].message.content == case["reply"]
        assert answer.usage.prompt_tokens == len(case["prompt_ids"])


def test_speculation_is_on_and_changes_no_token(host, server):
    def complete(listener, body):
        return json.loads(listener.ask("/completion", body).data)

    # The story stands in the prompt once already, so the drafts come from there.
    story = complete(server, {"prompt": "Once upon a time", "n_predict": 48})["content"]
    body = {
        "prompt": f"Once upon a time{story}" * 2 + "Once upon a time",
        "n_predict": 48,
        "ignore_eos": True,
    }
    drafted = complete(server, body)
    assert drafted["timings"]["draft_n"] > 0
    with host.serve("--", "--spec-type", "none") as plain:
        singly = complete(plain, body)
    assert (singly["content"], singly["timings"].get("draft_n", 0)) == (drafted["content"], 0)

    with_probabilities = complete(server, body | {"n_probs": 1, "post_sampling_probs": True})
    assert all(token["top_probs"] for token in with_probabilities["completion_probabilities"])


@pytest.mark.parametrize("batch", [8, 2048])
def test_drafts_fit_a_small_batch_and_the_end_of_the_context(host, batch):
    # A grammar makes the answer go on as the prompt did, so every draft is right.
    text = [*range(40, 70)] * 10
    bodies = [
        {"prompt": text[:n], "n_predict": 300, "grammar": "root ::=" + "".join(f" <[{i}]>" for i in text[n:])}
        for n in (200, 207)
    ]

    def answers(*options):
        with host.serve("--parallel", 1, "-c", 256, "--", "-b", batch, *options) as listener:
            return [json.loads(listener.ask("/completion", body).data) for body in bodies]

    for drafted, singly in zip(answers(), answers("--spec-type", "none"), strict=True):
        assert drafted["timings"]["draft_n_accepted"] > 20
        assert drafted["tokens_predicted"] == singly["tokens_predicted"]


def test_streaming(client):
    chunks = [chunk.choices[0] for chunk in chat(client, stream=True)]
    pieces = [chunk.delta.content for chunk in chunks if chunk.delta.content]
    assert ("".join(pieces), chunks[-1].finish_reason) == (ANSWER, "stop")
    assert len(pieces) > 5


def test_completions(client):
    answer = client.completions.create(model="any", prompt="Once upon a time", max_tokens=4).choices[0]
    assert (answer.text, answer.finish_reason) == (", there was a", "length")
    for case in (case for case in CONFIDENT if "prompt" in case):
        answer = client.completions.create(
            model="any", prompt=case["prompt"], max_tokens=len(case["reply_ids"])
        )
        assert answer.choices[0].text == case["reply"]


def test_a_json_schema_is_obeyed(client):
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Paris", "Rome"]}, "capital": {"type": "boolean"}},
        "required": ["city", "capital"],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}
    place = json.loads(reply(client, response_format=wanted, max_tokens=200))
    assert place.keys() == {"city", "capital"}
    assert place["city"] in ("Paris", "Rome")
    assert isinstance(place["capital"], bool)


def test_tools_are_refused_for_a_model_that_knows_none(client):
    with pytest.raises(openai.BadRequestError, match="template has no tool calls"):
        chat(client, tools=[WEATHER])


def test_the_chat_pages_own_tools_do_not_stop_a_model_that_knows_none(server):
    response = server.ask(
        "/v1/chat/completions", {"messages": QUESTION, "tools": [WEATHER]}, {"Origin": server.shown}
    )
    assert json.loads(response.data)["choices"][0]["message"]["content"] == ANSWER


def test_a_template_that_describes_tools_gets_a_call(host):
    with host.serve("--", "--chat-template", TEMPLATE_WITH_TOOLS) as server:
        answer = chat(client_of(server), tools=[WEATHER], tool_choice="required", max_tokens=300)
    call = answer.choices[0].message.tool_calls[0].function
    assert call.name == "weather"
    assert json.loads(call.arguments)["city"] in ("Paris", "Rome")


@pytest.mark.parametrize(
    "more",
    [{"tools": [{"type": "function"}]}, {"messages": [{"role": "user", "content": "a", "tool_calls": [7]}]}],
)
def test_malformed_tools_are_a_400(server, more):
    assert server.ask("/v1/chat/completions", {"messages": QUESTION} | more).status == 400


def test_eight_clients_at_once_get_what_one_gets(client):
    questions = [case["messages"] for case in CHATS[:28]]
    questions[::8] = [[{"role": "user", "content": "Tell me a story."}]] * 4  # long, and less sure
    alone = [reply(client, messages) for messages in questions]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda messages: reply(client, messages), questions)) == alone


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
@pytest.mark.parametrize(
    "body", [b"", b'{"messages": [', b"[]", b"\xff\xfe", b'{"messages": 7, "prompt": {}}']
)
def test_broken_json_is_a_400(server, client, path, body):
    response = server.ask(path, body, {"Content-Type": "application/json"})
    assert response.status == 400, response.data
    assert json.loads(response.data)["error"]["message"]
    assert reply(client) == ANSWER


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_longer_than_the_context_is_a_400(client, stream):
    with pytest.raises(openai.BadRequestError, match=r"maximum context length is 1024 tokens"):
        chat(client, [{"role": "user", "content": "7" * 3000}], stream=stream)
    assert reply(client) == ANSWER


def test_a_client_that_leaves_mid_stream_frees_its_slot(host):
    endless = {"prompt": "Once", "stream": True, "ignore_eos": True, "max_tokens": 60000}
    with host.serve("--parallel", 1, "-c", 256, "--", "--context-shift") as server:
        with server.connection() as connection:
            connection.request("POST", "/v1/completions", json.dumps(endless))
            response = connection.getresponse()
            assert response.readline().startswith(b"data: ")
            response.close()
        assert reply(client_of(server)) == ANSWER
    assert "cancel task" in (host.home.logs / f"server-{server.port}.log").read_text("utf-8")


def test_a_thousand_requests_leave_memory_flat(server):
    def load(numbers):
        def one(number):
            body = {"messages": [{"role": "user", "content": f"{number} + 1?"}], "max_tokens": 2}
            return server.ask("/v1/chat/completions", body | {"stream": number % 2 == 0}).status

        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(one, numbers)) == {200}
        return sum(each.memory_info().rss for each in (server.engine, psutil.Process(server.launcher.pid)))

    warm = load(range(200))
    assert load(range(200, 1000)) - warm < 8 << 20


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://foreign.example", "Content-Type": "text/plain"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
)
def test_foreign_pages_cannot_call_it(server, headers):
    body = {"messages": QUESTION}
    assert server.ask("/v1/chat/completions", body, headers).status == 403
    preflight = server.ask("/v1/chat/completions", None, headers, "OPTIONS")
    assert preflight.getheader("Access-Control-Allow-Origin") is None
    assert server.ask("/v1/chat/completions", body, {"Origin": server.shown}).status == 200


def test_bitnet_cpps_flags_and_a_page_that_is_allowed(host):
    system = "Be {{ brief }} \\n \"é\" 'or else'"
    flags = ["-m", host.gguf, "-p", system, "-n", 3, "-c", 256, "--temperature", 0, "--host", "localhost"]
    with host.serve(*flags, "--", "--cors-origins", "https://my.example") as server:

        def prompt_for(messages):
            return json.loads(server.ask("/apply-template", {"messages": messages}).data)["prompt"]

        assert f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user" in prompt_for(QUESTION)
        own = prompt_for([{"role": "system", "content": "Mine"}, *QUESTION])
        assert (own.count("system"), "Mine" in own) == (1, True)
        answer = client_of(server).completions.create(model="any", prompt="Once upon a time")
        assert answer.choices[0].text == ", there was"
        props = server.ask("/props", headers={"Origin": "https://my.example"})
        assert json.loads(props.data)["default_generation_settings"]["n_ctx"] == 256


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        pytest.param(["--api-key", KEY], {}, marks=pytest.mark.posix),
        pytest.param(["--api-key", KEY[:-1], f"--api-key={KEY}"], {}, marks=pytest.mark.posix),
        ([], {"TRITFORGE_API_KEY": KEY}),
    ],
)
def test_a_key_is_needed_once_set_and_shows_nowhere(host, flags, env):
    with host.serve(*flags, env=env) as server:
        assert reply(client_of(server, KEY)) == ANSWER
        with pytest.raises(openai.AuthenticationError):
            reply(client_of(server, KEY[:-1]))
        shown = [*psutil.Process(server.launcher.pid).cmdline(), *server.engine.cmdline(), server.said()]
    shown.append((host.home.logs / f"server-{server.port}.log").read_text("utf-8"))
    assert KEY not in " ".join(shown)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1"])
def test_only_loopback_goes_without_a_key(address):
    with pytest.raises(EngineError, match="needs a key"):
        Access().check_for(Address(address, 1))
    Access(keys=[KEY]).check_for(Address(address, 1))
    Access().check_for(Address("::1", 1))


def test_a_missing_model_gets_one_line(ready):
    said = ready.tritforge("serve", "--port", 0, "-m", "nowhere.gguf", status=1)
    (line,) = said.stderr.splitlines()
    assert "nowhere.gguf does not exist" in line
    assert not said.stdout


def test_a_context_beyond_the_trained_one_is_cut_and_said_to_be(ready):
    with ready.serve("-c", 1 << 24, "--parallel", 2) as server:
        assert "trained on 1024 tokens" in server.said()


def test_the_printed_address_has_the_prefix(ready):
    with ready.serve("--", "--api-prefix", "/x") as server:
        assert server.shown == f"http://127.0.0.1:{server.port}/x"
        assert f"the API is at {server.shown}/v1" in server.said()
        assert reply(client_of(server)) == ANSWER


def test_a_busy_port_is_named(ready):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = ready.tritforge("serve", "--port", port, status=1).stderr
    assert f"port {port} is in use" in said
    assert f"(process {os.getpid()})" in said or not psutil.LINUX


def test_a_server_that_cannot_start_says_why(ready, tmp_path):
    said = ready.tritforge("serve", "--port", 0, "--", "--no-such", status=1)
    assert "failed: invalid argument: --no-such" in said.stderr
    assert not said.stdout
    said = ready.tritforge("serve", "--port", 0, "--", "--keep", "x", status=1)
    assert "error: the value of --keep is not a number" in said.stderr
    file = republish(
        ready.gguf, tmp_path / "a.gguf", changes={"tokenizer.chat_template": "{% raw %}x{% endraw %}"}
    )
    assert (
        "chat template" in ready.tritforge("serve", "--port", 0, "-m", file, status=1).stderr.splitlines()[1]
    )


@pytest.mark.parametrize("flags", [(), ("--all", "--", "--api-prefix", "/x")])
def test_a_built_page_is_served_without_the_key_and_nothing_else_is(user, first_build, flags):
    shutil.copytree(first_build.parent / "models", user.home.models)
    page = user.home.output(Output.CHAT_PAGE) / PIN.sha256[:12]
    (page / "_app/immutable").mkdir(parents=True)
    (page / "index.html").write_text("hello", "utf-8")
    (page / "_app/immutable/a.js").write_text("1", "utf-8")
    (page.parent / "prebuilt.json").write_text("secret", "utf-8")  # which a wheel has there too
    page = SHIPPED if SHIPPED.is_dir() else page  # a platform wheel serves its own
    name = next(page.glob("_app/immutable/**/*.js")).relative_to(page).as_posix()
    prefix = "/x" if "/x" in flags else ""
    with user.serve(*flags, env={"TRITFORGE_API_KEY": "k"}) as server:
        index, script = server.ask(f"{prefix}/"), server.ask(f"{prefix}/{name}")
        assert (index.data, index.headers["cache-control"]) == (
            (page / "index.html").read_bytes(),
            "no-cache",
        )
        assert index.headers["content-security-policy"] == "frame-ancestors 'self'"
        assert script.data == (page / name).read_bytes() and "javascript" in script.headers["content-type"]
        assert server.ask(f"{prefix}/props").status == 401
        assert server.ask(f"{prefix}/../prebuilt.json").status in (401, 404)
        assert len(server.engines) == (0 if "--all" in flags else 1)
        assert f"the chat page at {server.shown}/" in " ".join(server.said().split())
    if not flags:
        with user.serve("--no-ui") as server:
            assert server.ask("/").status == 404
        (user.cwd / "own").mkdir()
        (user.cwd / "own/index.html").write_text("mine", "utf-8")
        with user.serve("--ui", "--", "--path", "own") as server:
            assert server.ask("/").data == b"mine"


@pytest.mark.posix
def test_the_chat_page_without_node_is_refused_at_once(user):
    said = user.tritforge("serve", "--port", 0, "--ui", env={"PATH": ""}, status=1).stderr
    assert "install Node.js" in said


@pytest.mark.posix
@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_stopping_leaves_no_child_even_mid_answer(host, number):
    with host.serve() as server, server.connection() as connection:
        connection.request(
            "POST", "/v1/completions", json.dumps({"prompt": "A", "stream": True, "ignore_eos": True})
        )
        assert connection.getresponse().readline().startswith(b"data: ")
        os.killpg(server.launcher.pid, number)  # as a terminal does
        assert server.launcher.wait(60) == 0
        assert not server.engine.is_running()
        assert server.said().endswith("Stopped.\n")


def test_even_a_killed_launcher_leaves_no_child(ready):
    with ready.serve() as server:
        server.launcher.kill()
        assert server.engine_has_ended()


@pytest.mark.posix
def test_a_server_that_dies_is_reported(ready):
    with ready.serve() as server:
        server.engine.kill()
        assert server.launcher.wait(60) == 1
        assert "stopped by SIGKILL" in server.said()


@pytest.mark.sanitize
def test_the_sanitized_libraries_are_the_ones_in_use(request, server):
    mapped = [region.path for region in server.engine.memory_maps()]
    ours = [path for path in mapped if "libggml-cpu" in path or "libtritforge-kernels" in path]
    assert len(ours) == 2
    for path in ours:
        symbols = subprocess.run(["nm", "-D", path], capture_output=True, text=True, check=True).stdout
        sanitized = request.node.callspec.params["host"] == "sanitized"
        assert ("__asan_report" in symbols, "__ubsan_handle" in symbols) == (sanitized, sanitized)
