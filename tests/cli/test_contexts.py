"""A context as long as the job needs, which takes memory only as it fills."""

import json
import re
import sys

import pytest

from gguf_samples import republish
from random_ggufs import random_gguf
from tritforge.formats.gguf_header import read_header
from tritforge.runtime.footprint import cache_of


@pytest.fixture(scope="module")
def file(module_user):
    plain = random_gguf(module_user.cwd / "plain.gguf", "ternary-bonsai")
    return republish(plain, module_user.cwd / "long.gguf", changes={"qwen3.context_length": 262144})


def test_a_question_gets_a_context_that_fits_its_file(module_user, file):
    (module_user.cwd / "long.txt").write_text("7" * 6500)
    words = ("run", "-m", file, "-f", "long.txt", "Why?", "-n", 1, "-t", 1, "--json", "--verbose")
    result = module_user.tritforge(*words)
    answer, context = (
        json.loads(result.stdout),
        re.findall(r"llama_context: n_ctx += (\d+)", result.stderr)[-1],
    )
    assert 6500 < int(context) < 16384
    assert answer["prompt_tokens"] > 6500 and answer["answer_tokens"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count resident memory in other ways")
def test_a_server_takes_an_agents_context_and_touches_none_of_it(module_user, file):
    def measured(*flags):
        with module_user.serve("-m", file, "--parallel", 1, *flags) as server:
            assert server.ask("/completion", {"prompt": "one", "n_predict": 2}).status == 200
            context = json.loads(server.ask("/props").data)["default_generation_settings"]["n_ctx"]
            return context, server.engine.memory_info().rss

    (_, least), (context, resident) = measured("-c", 256), measured()
    assert context >= 32768
    assert resident - least < cache_of(read_header(file)).nbytes(context) / 2
