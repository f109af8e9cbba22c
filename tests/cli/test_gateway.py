"""The gateway's own work: limits, checked answers, logs, and several models."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bundled import FRANCE, PARIS
from listeners import has_ended
from tritforge.gateway.call import MOST_BODY_BYTES

CHAT = {"messages": [{"role": "user", "content": FRANCE.strip()}]}
ENDLESS = {"ignore_eos": True, "max_tokens": 10**6}
STREAMS = {
    "/v1/chat/completions": CHAT | ENDLESS,
    "/v1/completions": {"prompt": "Once"} | ENDLESS,
    "/completion": {"prompt": "Once"} | ENDLESS,
    "/v1/responses": {"input": "Hi"} | ENDLESS,
    "/v1/messages": CHAT | {"extra_params": ENDLESS},
}


@pytest.fixture(scope="module")
def server(ready):
    with ready.serve("--parallel", 2, "-c", 256, "--", "--context-shift") as server:
        yield server


def events_of(data):
    return [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]


def message_of(response):
    return json.loads(response.data)["error"]["message"]


def until(happened):
    for _ in range(1200):
        if happened():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", STREAMS)
def test_an_answer_that_breaks_its_schema_is_an_error(server, route, stream):
    # The stop text ends the answer within its string.
    broken = {"json_schema": {"const": "ab"}, "stop": ["b"], "ignore_eos": False, "max_tokens": 20}
    body = STREAMS[route] | broken | {"extra_params": broken, "stream": stream}
    response = server.ask(route, body)
    last = events_of(response.data)[-1] if stream else json.loads(response.data)
    assert (response.status, "not JSON" in last["error"]["message"]) == (200 if stream else 422, True)
    assert b"[DONE]" not in response.data


def test_each_of_several_choices_is_checked_on_its_own(server):
    body = CHAT | {"n": 2, "json_schema": {"const": 12}}
    choices = json.loads(server.ask("/v1/chat/completions", body).data)["choices"]
    assert [json.loads(choice["message"]["content"]) for choice in choices] == [12, 12]
    assert server.ask("/v1/chat/completions", body | {"stream": True}).data.endswith(b"[DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_counts_the_start_of_the_answer_that_the_request_gives(server, stream):
    messages = [*CHAT["messages"], {"role": "assistant", "content": '["a",'}]
    body = {"messages": messages, "json_schema": {"const": ["a", "b"]}, "stream": stream}
    data = server.ask("/v1/chat/completions", body).data
    assert (b'"finish_reason":"stop"' in data, b'"error"' in data) == (True, False)


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    with server.connection() as connection:
        connection.putrequest("POST", "/v1/chat/completions")
        connection.putheader("Content-Length", str(99 << 20))
        connection.endheaders()
        assert connection.getresponse().status == 413
    in_chunks = (b" " * (1 << 20) for _ in range((MOST_BODY_BYTES >> 20) + 1))
    assert "limit of 16 MB" in message_of(server.ask("/tokenize", in_chunks))


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("/v1/embeddings", {"input": "a"}, "use an embedding model"),
        ("/v1/chat/completions", CHAT | {"max_tokens": 2**32 + 2}, "from 0 to 2147483647"),
        ("/v1/chat/completions", CHAT | {"json_schema": {"type": "Object"}}, "schema"),
        ("/v1/chat/completions", CHAT | {"json_schema": {"enum": list(range(20_000))}}, "limit"),
        ("/v1/completions", {"prompt": "ab cd " * 10**6}, "at least 500000 tokens"),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "7" * 10**6}]}, "at least"),
        ("/v1/chat/completions", b"[" * 10**5, "not valid JSON"),
        ("/v1/messages", {"messages": [{"role": "user", "content": "7" * 300}]}, "prompt is too long: 3"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_says_what_is_true(server, route, body, words):
    response = server.ask(route, body)
    assert (response.status, words in message_of(response)) == (400, True), response.data


def test_llama_cpps_other_routes_are_passed_through(server):
    assert json.loads(server.ask("/tokenize", {"content": "a"}).data) == {"tokens": [64]}
    assert json.loads(server.ask("/health").data) == {"status": "ok"}
    assert server.ask("/no/such%20route?a=%ff").status == 404
    assert server.ask("/x/%2e%2e/v1/chat/completions", CHAT).status == 404


@pytest.mark.parametrize(
    ("route", "more"),
    [("/v1/completions", {}), ("/completion", {}), ("/completion", {"response_fields": ["content"]})],
)
def test_several_prompts_stream_to_a_sound_end(server, route, more):
    data = server.ask(
        route, {"prompt": ["Once upon a", "Once upon a"], "max_tokens": 1, "stream": True} | more
    ).data
    assert (data.count(b'" time"'), b"error" in data) == (2, False)


@pytest.mark.parametrize("headers", [{"X-Long": "a" * 9000}, {"Content-Type": "multipart/form-data"}])
def test_a_clients_own_headers_do_not_reach_the_engine_with_a_chat(server, headers):
    assert server.ask("/v1/chat/completions", CHAT, headers).status == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_generation(server, stream):
    def is_busy():
        return any(slot["is_processing"] for slot in json.loads(server.ask("/slots").data))

    with server.connection() as connection:
        connection.request("POST", "/v1/responses", json.dumps(STREAMS["/v1/responses"] | {"stream": stream}))
        assert until(is_busy)
    assert until(lambda: not is_busy())


def test_the_log_is_private_and_holds_no_text(ready, server):
    for body in (
        {"messages": [{"content": "SECRET"}]},
        {"messages": [{"role": "user", "content": "SECRET"}]},
    ):
        server.ask("/v1/chat/completions", body | {"max_tokens": 1})
    log = ready.home.logs / f"server-{server.port}.log"
    assert until(lambda: "release" in log.read_text("utf-8"))
    assert "SECRET" not in log.read_text("utf-8") + server.said()
    assert os.name == "nt" or log.stat().st_mode & 0o077 == 0


def test_keys_from_a_file_a_list_of_origins_and_a_home_without_logs(user):
    user.setup()
    shutil.rmtree(user.home.logs, ignore_errors=True)
    user.home.logs.touch()  # which stops even root from writing there
    (user.cwd / "keys").write_text("# ours\r\none\r\ntwo\r\n", "utf-8-sig")
    origins = {"LLAMA_ARG_CORS_ORIGINS": "https://a.example, https://b.example"}
    with user.serve("--", "--api-key-file", "keys", env=origins) as server:
        for route, body in (("/props", None), ("/tokenize", {"content": "a"}), ("/v1/messages", CHAT)):
            statuses = [
                server.ask(route, body, {"X-Api-Key": key}).status for key in ("one", "two", "# ours")
            ]
            assert statuses == [200, 200, 401]
        allowed = server.ask("/health", headers={"Origin": "https://b.example"})
        assert (allowed.status, allowed.getheader("Access-Control-Allow-Origin")) == (
            200,
            "https://b.example",
        )
        assert server.ask("/health", headers={"Origin": "https://c.example"}).status == 403
        assert "Its log" not in server.said()


@pytest.fixture(scope="module")
def many(ready):
    shutil.copy(ready.gguf, ready.home.models / "odd#name;.gguf")
    with ready.serve("--all", "-c", 256, "--", "--models-max", 1, "--context-shift") as server:
        yield server


def test_models_take_turns_in_the_room_that_there_is(many):
    def answer(name):
        reply = json.loads(many.ask("/v1/chat/completions", CHAT | {"model": name}).data)
        assert len(many.engines) <= 1
        return reply["model"], reply["choices"][0]["message"]["content"]

    names = ["tiny-ternary-chat", "odd#name;"] * 2
    assert "up to 1 stay loaded" in many.said()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, map(str.upper, names))) == [(name, PARIS.strip()) for name in names]
    assert "choose from" in message_of(many.ask("/v1/chat/completions", CHAT))


@pytest.mark.parametrize("route", STREAMS)
def test_an_engine_that_dies_ends_its_stream_with_an_error_and_is_started_again(many, route):
    with many.connection() as connection:
        connection.request("POST", route, json.dumps(STREAMS[route] | {"model": "odd#name;", "stream": True}))
        response = connection.getresponse()
        assert response.status == 200 and response.readline()
        (engine,) = many.engines
        engine.kill()
        assert "engine has ended" in events_of(response.read())[-1]["error"]["message"]
    assert has_ended(engine)
