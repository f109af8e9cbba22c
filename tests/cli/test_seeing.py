"""Pictures and PDFs on every way in. The weights are random, so a picture shows in the count of tokens."""

import base64
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tritforge
from documents import flag, pdf, saved
from terminals import Terminal
from vision_models import seeing_model

QUICK = ("-t", 1, "-n", 1, "--no-think")
SMALL, LARGE = saved(flag(128, 128), "WEBP"), saved(flag(256, 128), "JPEG")
MORE = 16  # tokens in the large one
ENCODER = "model-mmproj-Q8_0.gguf"
ASK = "What is this?"


@pytest.fixture(scope="module")
def seeing(ready):
    for name, data in {"small.webp": SMALL, "my photo.JPG": LARGE, "scan.pdf": pdf("a", flag())}.items():
        (ready.cwd / name).write_bytes(data)
    (ready.cwd / "seeing").mkdir()
    return seeing_model(ready.cwd / "seeing")


def tokens(user, model, *words, **options):
    lines = user.tritforge("run", model, "--json", *QUICK, *words, **options).stdout.splitlines()
    return [json.loads(line)["prompt_tokens"] for line in lines]


def test_run_takes_pictures_with_the_encoder_beside_the_file_or_the_users_own(ready, seeing):
    (small,) = tokens(ready, seeing.model, "-f", "small.webp", ASK)
    assert (
        tokens(ready, seeing.model, "-f", "my photo.JPG", "--each-line", stdin=f"{ASK}\n" * 2)
        == [small + MORE] * 2
    )
    with (ready.cwd / "small.webp").open("rb") as piped:
        command = ready.command("tritforge", "run", seeing.model, "--json", *QUICK, ASK)
        assert (
            json.loads(subprocess.check_output(command, stdin=piped, env=ready.env))["prompt_tokens"] == small
        )
    (alone := ready.cwd / "alone.gguf").write_bytes(seeing.model.read_bytes())
    own = ("--", "--mmproj", seeing.encoder, "--image-max-tokens", 8)
    assert tokens(ready, alone, "-f", "my photo.JPG", ASK, *own) == [small - 8]


def test_a_model_that_does_not_see_says_so(ready, seeing):
    said = ready.tritforge("run", "-f", "small.webp", ASK, status=1).stderr
    assert "small.webp: this model has no encoder" in said and "such as Ternary-Bonsai-2-2B" in said
    assert (
        "left out of scan.pdf: the pictures that fill some of the PDF's pages (2)"
        in ready.tritforge("run", "-f", "scan.pdf", ASK, *QUICK).stderr
    )


def test_a_chat_attaches_files_and_saves_their_pictures(ready, seeing):
    with Terminal(ready, seeing.model, *map(str, QUICK)) as chat:
        assert "No such file" in chat.enter("/attach none.png")
        chat.enter("/attach small.webp")
        assert "No file is attached" in chat.enter('/attach ""')
        assert "comes with my photo.JPG" in chat.enter(r"/attach my\ photo.JPG")
        chat.enter(ASK)
        chat.enter("And then?")
        asked, _, later, _ = kept = chat.saved()
        assert ([part["type"] for part in asked], later) == (["image_url", "text"], "And then?")
        chat.enter("/clear")
        chat.enter("/load my chat.json")
        assert "error" not in chat.enter("/retry")
        assert chat.saved()[:3] == kept[:3]


def test_python_takes_paths_and_bytes_and_a_str_stays_text(ready, seeing):
    with tritforge.load(seeing.model, home=ready.home.root, threads=1, context=2048) as model:

        def count(messages):
            return model.chat(messages, max_tokens=1, think=False).prompt_tokens

        small = count([ready.cwd / "small.webp", ASK])
        assert count([{"role": "user", "content": [LARGE, {"type": "text", "text": ASK}]}]) == small + MORE
        path = str(ready.cwd / "small.webp")
        assert count([{"role": "user", "content": [path]}]) == count(path)
        assert count([ready.cwd / "scan.pdf", ASK]) > small + 900
        with pytest.raises(tritforge.TritforgeError, match="No such file"):
            count([ready.cwd / "none.png", ASK])


def encoded(data):
    return base64.b64encode(data).decode()


def url(data):
    return f"data:image/png;base64,{encoded(data)}"


def user_says(*parts):
    return {"role": "user", "content": list(parts)}


def chat(data):
    return {"messages": [user_says({"type": "image_url", "image_url": {"url": url(data)}})], "max_tokens": 1}


def chat_tool(data):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    result = chat(data)["messages"][0] | {"role": "tool", "tool_call_id": "c"}
    turns = [{"role": "user", "content": ASK}, {"role": "assistant", "tool_calls": [call]}, result]
    return {"messages": turns, "max_tokens": 1}


def response(data):
    return {"input": [user_says({"type": "input_image", "image_url": url(data)})], "max_output_tokens": 1}


def response_tool(data):
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": response(data)["input"][0]["content"]}
    return {"input": [{"role": "user", "content": ASK}, call, result], "max_output_tokens": 1}


def message(data, kind="image"):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(data)}
    return {"messages": [user_says({"type": kind, "source": source})], "max_tokens": 1}


def message_tool(data):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "c", "content": message(data)["messages"][0]["content"]}
    return {"messages": [{"role": "user", "content": ASK}, call, user_says(result)], "max_tokens": 1}


def generate(data):
    return {"prompt": ASK, "images": [encoded(data)], "stream": False, "options": {"num_predict": 1}}


def ollama_tool(data):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    turns = [{"role": "user", "content": ASK}, call, {"role": "tool", "images": [encoded(data)]}]
    return {"messages": turns, "stream": False, "options": {"num_predict": 1}}


def counted(server, route, body):
    answer = server.ask(route, body)
    assert answer.status == 200, answer.data
    said = json.loads(answer.data)
    usage = said.get("usage", said)
    fields = (
        "prompt_tokens",
        "input_tokens",
        "cache_read_input_tokens",
        "prompt_eval_count",
        "tokens_evaluated",
    )
    return sum(usage.get(name, 0) for name in fields)


@pytest.fixture(scope="module")
def server(ready, seeing):
    with ready.serve("-m", seeing.model, "-c", 2048, "--parallel", 1) as server:
        yield server


@pytest.mark.parametrize(
    ("route", "body"),
    [
        *[("/v1/chat/completions", body) for body in (chat, chat_tool)],
        *[("/v1/responses", body) for body in (response, response_tool)],
        *[("/v1/messages", body) for body in (message, message_tool)],
        ("/v1/messages/count_tokens", message_tool),
        ("/v1/responses/input_tokens", response),
        ("/api/generate", generate),
        ("/api/chat", ollama_tool),
    ],
)
def test_each_api_takes_pictures(server, route, body):
    assert counted(server, route, body(LARGE)) == counted(server, route, body(SMALL)) + MORE


def test_llama_cpps_own_prompts_take_pictures_with_the_users_encoder(ready, seeing, server):
    def body(server, data):
        text = json.loads(server.ask("/props").data)["media_marker"] + ASK
        return {"prompt": {"prompt_string": text, "multimodal_data": [encoded(data)]}, "n_predict": 1}

    assert b"send the picture in a chat" in server.ask("/completion", body(server, SMALL)).data
    with ready.serve("-m", seeing.model, "-c", 512, "--", "--mmproj", seeing.encoder) as own:
        small, large = (counted(own, "/completion", body(own, data)) for data in (SMALL, LARGE))
        assert large == small + MORE
        assert counted(own, "/v1/messages/count_tokens", message(LARGE)) == counted(
            own, "/v1/messages", message(LARGE)
        )


def test_a_count_is_that_of_the_answer(server):
    assert counted(server, "/v1/messages/count_tokens", message(LARGE)) == counted(
        server, "/v1/messages", message(LARGE)
    )


def test_a_chat_drops_old_pictures_to_fit_and_goes_on_after_a_damaged_encoder(ready, seeing, tmp_path):
    model, encoder = (tmp_path / file.name for file in (seeing.model, seeing.encoder))
    model.write_bytes(seeing.model.read_bytes())
    encoder.write_bytes(seeing.encoder.read_bytes()[:9999])
    (ready.cwd / "wide.png").write_bytes(saved(flag(512, 256)))
    with Terminal(ready, model, "-c", "256", *map(str, QUICK)) as chat:
        chat.enter("/attach wide.png")
        said = " ".join(chat.enter(ASK).split())
        assert "delete the encoder's file" in said and "stay attached" in said
        encoder.write_bytes(seeing.encoder.read_bytes())
        assert "error" not in chat.enter(ASK)
        chat.enter("/attach wide.png")
        assert "oldest turns were dropped" in chat.enter(ASK)
        assert len(chat.saved()) == 4


def test_each_api_takes_a_scanned_pdf(server):
    scan = pdf(flag())
    bodies = {
        "/v1/messages/count_tokens": message(scan, "document"),
        "/v1/responses/input_tokens": {"input": [user_says({"type": "input_file", "file_data": url(scan)})]},
        "/v1/chat/completions/input_tokens": {
            "messages": [user_says({"type": "file", "file": {"file_data": url(scan)}})]
        },
    }
    (count,) = {counted(server, route, body) for route, body in bodies.items()}
    assert count == counted(server, "/v1/messages/count_tokens", message(SMALL)) - 16 + 44 * 22


def test_clients_are_told_that_the_model_sees_and_may_send_large_photos(server):
    assert json.loads(server.ask("/props").data)["modalities"]["vision"]
    assert "vision" in json.loads(server.ask("/api/show", {"model": "any"}).data)["capabilities"]
    assert counted(server, "/v1/messages/count_tokens", message(LARGE + bytes(13 << 20)))


def test_no_route_fetches_a_picture(server, hub):
    link = f"{hub.endpoint}/a/b.png"
    part = {"type": "image_url", "image_url": {"url": link}}
    bodies = {
        "/v1/chat/completions": {"messages": [user_says(part)]},
        "/v1/responses": {"input": [user_says({"type": "input_image", "image_url": link})]},
        "/v1/messages": {"messages": [user_says({"type": "image", "source": {"type": "url", "url": link}})]},
        "/api/generate": {"prompt": ASK, "images": [link]},
        "/embeddings": {"input": [{"content": [part]}]},
        "/v1/rerank": {"query": {"image": link}, "documents": ["a"]},
    }
    for route, body in bodies.items():
        answer = server.ask(route, body)
        assert (answer.status, b"given by its URL" in answer.data) == (400, True), route
    assert not hub.requests


def publish(hub, seeing):
    hub.publish("acme/model-gguf", {file.name: file.read_bytes() for file in (seeing.model, seeing.encoder)})


def test_the_first_picture_downloads_the_encoder_while_text_is_answered(user, hub, seeing):
    publish(hub, seeing)
    begun, may_end = threading.Event(), threading.Event()

    def slowly(data):
        begun.set()
        assert may_end.wait(120)
        return data

    hub.in_transit[ENCODER], hub.faults[ENCODER] = slowly, (404, "EntryNotFound")
    with (
        user.serve("-m", "acme/model-gguf", "-c", 2048, env={"HF_HUB_DOWNLOAD_TIMEOUT": "120"}) as server,
        ThreadPoolExecutor(2) as pool,
    ):
        assert json.loads(server.ask("/props").data)["modalities"]["vision"] and len(hub.fetched()) == 1
        assert b"the hub refused" in server.ask("/v1/chat/completions", chat(SMALL)).data
        hub.faults.clear(), hub.requests.clear()
        waiting = [
            pool.submit(counted, server, "/v1/chat/completions", chat(data)) for data in (SMALL, LARGE)
        ]
        assert begun.wait(120)
        assert counted(
            server, "/v1/messages", {"messages": [{"role": "user", "content": ASK}], "max_tokens": 1}
        )
        may_end.set()
        assert waiting[1].result() == waiting[0].result() + MORE
    assert hub.fetched() == [ENCODER]


def test_pull_list_show_and_rm_know_the_encoder(user, hub, seeing):
    publish(hub, seeing)
    user.tritforge("pull", "acme/model-gguf")
    assert "which the first picture downloads" in user.tritforge("show", "acme/model-gguf").stdout
    user.tritforge("pull", "acme/model-gguf", "--vision")
    assert hub.fetched() == [seeing.model.name, ENCODER]
    assert "q2_0, encoder" in user.tritforge("list").stdout
    shown = json.loads(user.tritforge("show", "acme/model-gguf", "--json").stdout)
    assert "see" in shown["can"] and shown["encoder"]["present"]
    user.tritforge("rm", "acme/model-gguf")
    assert not (user.home.models / "model-gguf").exists()
