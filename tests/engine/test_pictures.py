"""Pictures in the engine: transformers' logits, the late encoder, the prefix store, and what is refused."""

import base64
import shutil
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gguf
import numpy as np
import pytest

from family_models import bonsai
from gguf_samples import republish, write_gguf
from picture_chats import CHAT, MOST_KL, ask, assert_like_transformers, body_of, message
from reference.pictures import MODELS, RECORDED
from tritforge.formats.gguf_header import read_header
from tritforge.host.network import Address
from tritforge.host.progress import SILENT
from tritforge.host.threads import Threads
from tritforge.runtime.encoder import Encoder
from tritforge.runtime.engine import Engine, RefusedError
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.prefixes import LIMIT_VARIABLE
from tritforge.runtime.run import Run
from tritforge.runtime.worker_key import worker_key
from tritforge.targets import best_on_this_cpu
from tritforge.verify.divergence import kl_divergences
from vision_models import ID_OF, SMALL, picture, png, seeing_model, write_encoder

LARGE, OTHER = picture(640, 480, 5), picture(640, 480, 6)  # 300 tokens, so a piece of the store ends within
TINY = picture(128, 64, 7)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: seeing_model(tmp_path_factory.mktemp(name), **how) for name, how in MODELS.items()}


@pytest.fixture(scope="module")
def files(models, tmp_path_factory):
    """Those of a model with delta nets, and of one without, which can go on from any token."""
    folder, seeing = tmp_path_factory.mktemp("qwen3"), models["rotated"]
    plain = republish(
        bonsai(folder, "q2_0").gguf(), folder / "m.gguf", changes={"qwen3.context_length": 2048}
    )
    return {"delta net": (seeing.model, seeing.encoder), "attention": (plain, seeing.encoder)}


@pytest.fixture
def start(engine_bin, tmp_path, monkeypatch):
    monkeypatch.delenv(LIMIT_VARIABLE, raising=False)

    def start(model, encoder, *extra, threads=1, **fields):
        run = Run(model=read_header(model), name="m", threads=Threads(threads, threads), context=1024)
        run = replace(run, encoder=encoder and Encoder(encoder), prefixes=tmp_path / "prefixes" / "0a")
        run = replace(run, extra=["--no-warmup", *map(str, extra)], **fields)
        return Engine(engine_bin, run, SILENT, EngineLog(tmp_path / "log"))

    return start


def cached(engine, *messages):
    """The same number, once the scores have proved to be those of a fresh computation."""
    count, scores = ask(engine, *messages)
    np.testing.assert_array_equal(scores, ask(engine, *messages, cache_prompt=False)[1])
    ask(engine, message("Else"), cache_prompt=False)  # so that the slot itself keeps nothing
    return count


def picture_span(engine, *messages):
    """Where the first picture's tokens begin, and where the last one's end."""
    places = np.flatnonzero(np.array(engine.prompt_ids(messages)) < 0)
    return places[0], places[-1] + 1


@pytest.mark.parametrize(
    ("name", "kind", "stock"),
    [("plain", "F16", "0"), ("rotated", "Q8_0", "0"), ("rotated", "BF16", "0"), ("rotated", "Q8_0", "1")],
)
def test_ids_and_logits_are_those_of_transformers(models, start, tmp_path, monkeypatch, name, kind, stock):
    monkeypatch.setenv("TRITFORGE_STOCK_KERNELS", stock)
    write_encoder(encoder := tmp_path / "encoder.gguf", kind)
    with start(models[name].model, encoder) as engine:
        assert_like_transformers(engine, name)


def test_they_are_so_on_a_worker_too(models, start, ready):
    with ready.worker() as worker:
        there = {"workers": [Address("127.0.0.1", worker.port)], "worker_key": worker_key(ready.home)}
        with start(
            models["rotated"].model, models["rotated"].encoder, "-lv", 4, prefixes=None, **there
        ) as engine:
            assert_like_transformers(engine, "rotated")
        assert f"RPC0[{worker.shown}] model buffer" in "".join(engine.log)


def test_the_positions_of_text_would_be_noticed():
    with np.load(RECORDED) as recorded:
        for name in MODELS:
            right, wrong = (
                recorded[f"two pictures: {name}{end}"] for end in ("", ", with the positions of text")
            )
            assert kl_divergences(right, wrong).mean() > 3 * MOST_KL


def test_threads_and_batches_change_no_bit(files, start):
    question = message("Here", LARGE, "and", TINY, "What?")
    with start(*files["delta net"], prefixes=None) as engine:
        _, scores = ask(engine, question)
    with start(*files["delta net"], "-b", 70, "-ub", 35, threads=2, prefixes=None) as engine:
        np.testing.assert_array_equal(ask(engine, question)[1], scores)


@pytest.mark.parametrize("kind", ["delta net", "attention"])
def test_a_second_question_does_not_read_the_picture_again(files, start, kind):
    first, second = message(LARGE, "What is it?"), message(LARGE, "Where is it from?")
    with start(*files[kind]) as engine:
        begin, end = picture_span(engine, first)
        assert cached(engine, first) == 0
        assert cached(engine, second) > end
        assert cached(engine, message(OTHER, "What is it?")) <= begin
    with start(*files[kind]) as engine:
        assert cached(engine, message(LARGE, "How old?")) > end
        # Positions go on rightly from restored ones, also into another picture.
        later = [first, {"role": "assistant", "content": "A cat."}, message("And", TINY, "this?")]
        assert cached(engine, *later) > end
        assert cached(engine, *later[:2], message("And", TINY, "that?")) > picture_span(engine, *later)[1]
        assert cached(engine, message("Else"), message("Text alone")) < 40


def test_an_adapter_applies_to_a_picture_and_has_saved_prompts_of_its_own(files, start, tmp_path):
    (model, encoder), question = files["delta net"], message(LARGE, "What?")
    random, factors = np.random.default_rng(0), {}
    for side, shape in (("a", (4, 384)), ("b", (256, 4))):
        data = np.float32(random.normal(0, 0.2, shape)).tobytes()
        factors[f"blk.0.ffn_down.weight.lora_{side}"] = shape, gguf.GGMLQuantizationType.F32, data
    write_gguf(tmp_path / "lora.gguf", "qwen35", {"general.type": "adapter", "adapter.type": "lora"}, factors)
    with start(model, encoder) as engine:
        _, plain = ask(engine, question)
    with start(model, encoder, adapters=[tmp_path / "lora.gguf"]) as engine:
        reused, adapted = ask(engine, question)
        assert reused == 0 and kl_divergences(plain, adapted).mean() > MOST_KL
        assert cached(engine, message(LARGE, "Why?")) > 300


def test_a_small_picture_is_kept_on_the_disk_too(files, start):
    for question, is_known in (("What?", False), ("Why?", True)):
        with start(*files["delta net"]) as engine:
            asked = message(TINY, question)
            assert (cached(engine, asked) > picture_span(engine, asked)[1]) == is_known


def test_a_picture_whose_last_piece_is_lost_is_read_whole(files, start, tmp_path):
    question = message(LARGE, "What is it?")
    with start(*files["attention"]) as engine:
        ask(engine, question)
    last = sorted((tmp_path / "prefixes" / "0a").iterdir(), key=lambda file: file.stat().st_size)[-2]
    last.write_bytes(last.read_bytes()[:-4] + b"lost")
    with start(*files["attention"]) as engine:
        assert cached(engine, question) == picture_span(engine, question)[0]


def test_a_saved_picture_is_named_by_the_encoders_contents(files, start, tmp_path):
    (model, encoder), question = files["delta net"], message(LARGE, "What is it?")
    with start(model, encoder) as engine:
        ask(engine, question)
        begin, end = picture_span(engine, question)
    with start(model, copy := shutil.copy(encoder, tmp_path / "copy.gguf")) as engine:
        assert cached(engine, question) > end
    write_encoder(copy, seed=1)
    with start(model, copy) as engine:
        assert cached(engine, question) <= begin


def test_the_store_serves_an_encoder_that_llama_cpp_loads_itself(files, start):
    model, encoder = files["delta net"]
    with start(model, None, "--mmproj", encoder) as engine:
        cached(engine, message(LARGE, "What is it?"))
        assert cached(engine, message(LARGE, "Why?")) > 300


def test_slots_that_get_one_picture_read_it_once(files, start):
    questions = [message(LARGE, text) for text in ("What?", "Why?", "When?")]
    with start(*files["delta net"], parallel=3) as engine, ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda question: ask(engine, question), questions))
        assert sorted(count > 300 for count, _ in answers) == [False, True, True]
        for question, (_, scores) in zip(questions, answers, strict=True):
            np.testing.assert_array_equal(scores, ask(engine, question, cache_prompt=False)[1])


def test_the_encoder_is_first_opened_for_a_picture_and_a_bad_one_can_be_replaced(files, start, tmp_path):
    (model, sound), late = files["delta net"], tmp_path / "late.gguf"
    with start(model, late) as engine:
        assert engine.ask("/props")["modalities"]["vision"]
        _, before = ask(engine, message("Hello"))
        for spoil in (
            lambda: None,
            lambda: late.write_bytes(sound.read_bytes()[:-5000]),
            lambda: shutil.copy(model, late),
            lambda: write_encoder(late, shape=replace(SMALL, output=128)),
        ):
            spoil()
            with pytest.raises(RefusedError) as refused:
                ask(engine, message(TINY))
            assert refused.value.said["message"].startswith("[tritforge:encoder]")
        shutil.copy(sound, late)
        ask(engine, message(TINY))
        np.testing.assert_array_equal(ask(engine, message("Hello"))[1], before)


def test_a_large_picture_is_shrunk_to_the_cap(files, start):
    for extra, tokens in (([], 1024), (["--image-max-tokens", 64], 64)):
        with start(*files["delta net"], *extra) as engine:
            assert engine.prompt_ids([message(np.zeros((2048, 2048, 3), np.uint8))]).count(-1) == tokens


def test_text_that_spells_a_marker_stays_text(files, start):
    with start(*files["delta net"]) as engine:
        marker = engine.ask("/props")["media_marker"]
        text = f"{marker} <|vision_start|><|image_pad|><|vision_end|>"
        for parts, pictures in (([text], 0), ([text, TINY, text], 1)):
            ids = engine.prompt_ids([message(*parts)])
            assert ids.count(-1) == 8 * pictures and ID_OF["<|image_pad|>"] not in ids
            assert ids.count(ID_OF["<|vision_start|>"]) == ids.count(ID_OF["<|vision_end|>"]) == pictures
            spelt = engine.ask("/detokenize", {"tokens": [each for each in ids if each >= 0]})["content"]
            assert spelt.count(text) == 1 + pictures


def url_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_no_route_fetches_a_url_or_opens_a_path(files, start, tmp_path):
    (tmp_path / "own.png").write_bytes(png(TINY))
    allowing = ["--media-path", tmp_path, "--media-allow-private-urls"]
    with socket.create_server(("127.0.0.1", 0)) as listener, start(*files["delta net"], *allowing) as engine:
        for url in (f"http://127.0.0.1:{listener.getsockname()[1]}/own.png", "file://own.png"):
            chat, source = body_of(message(url_part(url))), {"type": "url", "url": url}
            for path, body in {
                CHAT: chat,
                "/apply-template": chat,
                f"{CHAT}/input_tokens": chat,
                "/v1/responses": {"input": [message({"type": "input_image", "image_url": url})]},
                "/v1/messages": body_of(message({"type": "image", "source": source})),
            }.items():
                with pytest.raises(RefusedError, match="fetches no URL"):
                    engine.ask(path, body)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_only_a_sound_png_of_a_bounded_size_is_decoded(files, start):
    sound = png(TINY)
    with start(*files["delta net"]) as engine:
        for data, said in (
            (b"GIF89a" + sound, "not a PNG"),
            (sound[:20], "not a PNG"),
            (sound[:200], "damaged"),
            (sound[:16] + struct.pack(">II", 4097, 4096) + sound[24:], "more than 16777216 pixels"),
            (sound[:16] + struct.pack(">II", 0, 64) + sound[24:], "damaged"),
        ):
            with pytest.raises(RefusedError, match=said):
                ask(engine, message(url_part("data:image/png;base64," + base64.b64encode(data).decode())))
        for thin in (picture(1, 1), picture(3000, 1)):
            ask(engine, message(thin))


@pytest.mark.skipif(not best_on_this_cpu().name.startswith("avx"), reason="ggml computes the encoder there")
def test_the_encoder_runs_on_our_kernels(files, start, monkeypatch):
    monkeypatch.setenv("TRITFORGE_TRACE_FUSION", "1")
    with start(*files["delta net"], "-lv", 4) as engine:
        ask(engine, message(TINY))
    said = "\n".join(engine.log)
    assert said.count("fused MUL_MAT ADD GELU") == SMALL.layers + 1
    assert said.count("fused MUL_MAT ADD ADD") == 2 * SMALL.layers


def test_each_of_several_answers_sees_the_picture(files, start):
    body = body_of(message(LARGE, "What?")) | {"logprobs": True, "top_logprobs": 3}
    with start(*files["delta net"], parallel=2) as engine:
        both = engine.ask(CHAT, body | {"n": 2})["choices"]
        alone = engine.ask(CHAT, body | {"cache_prompt": False})["choices"][0]
    assert [choice["logprobs"] for choice in both] == [alone["logprobs"]] * 2
