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
# A grammar takes these tokens for text, and the answer then stops where it is.
BIAS += [[VOCABULARY[f"<|{name}|>"], False] for name in ("begin_of_text", "pad", "im_start")]
# After these bytes, llama.cpp's own rule for a string allows what is not UTF-8.
BIAS += [[VOCABULARY[chr(byte)], False] for byte in (0xE0, 0xED, 0xF0, *range(0xF4, 0x100))]


class Engine:
    def __init__(self, port):
        self.port = port

    def ask(self, path, body):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def finished_answers(self, schema, count=ANSWERS):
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
                "logit_bias": BIAS,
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
