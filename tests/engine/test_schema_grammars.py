"""Rewritten schemas in the real engine, with a model that is too hot to obey them of its own accord."""

import json
import socket
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from schema_corpus import BIT, ENFORCED, faults, integer, record, text
from tritforge.convert.conversion import convert_file
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.requests.schemas import Schema, tool_parameters

ANSWERS = 4
TOKENIZER = json.loads((BUNDLED_MODEL / "tokenizer.json").read_bytes())
VOCABULARY = TOKENIZER["model"]["vocab"] | {one["content"]: one["id"] for one in TOKENIZER["added_tokens"]}
BIAS = [['"', 28], ["}", 15], ["]", 15]]  # or free text would seldom end


class Engine:
    def __init__(self, port):
        self.port = port

    def ask(self, path, body):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def finished_answers(self, schema, count=ANSWERS, bias=BIAS):
        answers = []
        for seed in range(4 * count):
            request = {
                "messages": [{"role": "user", "content": "Say something."}],
                "json_schema": schema,
                "max_tokens": 300,
                "seed": seed,
                "temperature": 5,
                "top_k": 0,
                "top_p": 1,
                "min_p": 0,
                "logit_bias": bias,
            }
            status, reply = self.ask("/v1/chat/completions", request)
            assert status == 200, reply
            if reply["choices"][0]["finish_reason"] == "stop":
                answers.append(reply["choices"][0]["message"]["content"])
            if len(answers) == count:
                return answers
        raise AssertionError(f"only {len(answers)} answers ended")


@pytest.fixture(scope="module")
def engine(engine_bin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemas")
    model = convert_file(BUNDLED_MODEL, folder / "model.gguf", quant="i2_s").path
    with socket.create_server(("127.0.0.1", 0)) as free:
        engine = Engine(free.getsockname()[1])
    command = [engine_bin / "llama-server", "-m", model, "-t", "1", "-c", "1024", "-np", "1"]
    command += ["--host", "127.0.0.1", "--port", str(engine.port)]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError):
                    if engine.ask("/tokenize", {"content": ""})[0] == 200:
                        break
                time.sleep(0.05)
            assert process.poll() is None, (folder / "log").read_text("utf-8")
            yield engine
        finally:
            process.kill()


TOOLS = {
    "patterns": record(a=text(pattern=r"^\d{4}$"), b=text(pattern="^[^a-z]{5}$"), c=text(pattern="^a+?b$")),
    "true": record(value=True, list={"type": "array", "items": True, "maxItems": 1}),
    "the root again": {"type": "object", "properties": {"next": {"$ref": "#"}}},
    "bounds": record(a=integer(minimum=100, maximum=1e20), b=integer(maximum=-5), c=text(maxLength=1e20)),
    "tuple": record(a={"type": "array", "prefixItems": [BIT, {"const": 1}], "items": False}),
    **{name: ENFORCED[name] for name in ("required but not listed", "beside $ref", "allOf", "awkward names")},
    "beside anyOf": record(inner=ENFORCED["beside anyOf"]),
    "draft 4": ENFORCED["draft 4"],
}


def test_every_finished_answer_fits_its_schema(engine):
    """One test, since each worker that ran a part of it would start an engine."""
    broken = []
    for name, given in ENFORCED.items():
        schema = Schema(given)
        for answer in engine.finished_answers(schema.for_engine):
            if found := faults(given, answer) or schema.fault(answer):
                broken.append((name, answer, found))
    for name, given in TOOLS.items():
        for answer in engine.finished_answers(tool_parameters(given), 3):
            if found := faults(given, answer):
                broken.append((f"tool: {name}", answer, found))
    assert not broken, "\n".join(map(ascii, broken))

    # The same sampling does break a schema that has not been rewritten.
    given = ENFORCED["multiples"]
    assert any(faults(given, answer) for answer in engine.finished_answers(given))


def test_a_control_token_is_no_text_of_a_string(engine):
    tempted = [[VOCABULARY[f"<|{name}|>"], 60] for name in ("begin_of_text", "pad", "im_start")]
    for answer in engine.finished_answers({"type": "string"}, bias=BIAS + tempted):
        assert isinstance(json.loads(answer), str)


def test_a_grammar_can_still_spell_or_name_a_control_token(engine):
    pad = VOCABULARY["<|pad|>"]
    for rule in ('"<|pad|>"', '[<>] "|pa" [cd] "|>"', f"<[{pad}]>", "!<[0]>"):
        body = {"prompt": "a", "grammar": f'root ::= {rule} "b"', "logit_bias": [[pad, 60]], "n_predict": 1}
        assert engine.ask("/completion", body | {"return_tokens": True})[1]["tokens"] == [pad]


@pytest.mark.parametrize(
    "tempted", ["e0 82", "ed a0", "f0 81", "f4 90", "f5 80", "ff 80", "e0 a0", "ed 9f", "f0 90", "f4 8f"]
)
def test_free_text_is_utf_8(engine, tempted):
    """The model prefers the first byte, and then the second. Only the last four pairs begin a character."""
    hidden = [byte for byte in range(256) if byte < 33 or 127 <= byte <= 160 or byte == 173]
    letters = {byte: chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)}
    bytes_of = {VOCABULARY[letter]: byte for byte, letter in letters.items()}
    pair = bytes.fromhex(tempted)
    bias = [[VOCABULARY[letters[byte]], weight] for byte, weight in zip(pair, (200, 100), strict=True)]
    body = {"prompt": "a", "grammar": 'root ::= [^"]', "logit_bias": bias, "n_predict": 5, "temperature": 0}
    status, reply = engine.ask("/completion", body | {"return_tokens": True})
    assert status == 200, reply
    written = bytes(bytes_of[token] for token in reply["tokens"][:-1])
    assert (written.decode(), len(reply["content"])) == (reply["content"], 1)
    assert written.startswith(pair) == (tempted in ("e0 a0", "ed 9f", "f0 90", "f4 8f"))
