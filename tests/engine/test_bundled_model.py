"""The bundled model through the real engine, against transformers' greedy replies."""

import json
import re
import subprocess

import pytest

from bundled import CASES, EXPECTED, SURE, completion_of, prompt_of
from tritforge.convert.conversion import convert_file
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.shapes.tiles import LAYOUTS


@pytest.fixture(scope="module")
def files(module_user):
    return {
        quant: convert_file(BUNDLED_MODEL, module_user.cwd / f"{quant}.gguf", quant=quant).path
        for quant in (*LAYOUTS, "tq2_0")
    }


def complete(user, file, case, *more):
    """llama-completion started directly, with the file alone to say which kernels to use."""
    command = [
        user.home.bin / "llama-completion",
        "-m",
        file,
        "-p",
        prompt_of(case),
        "-no-cnv",
        "--no-escape",
    ]
    command += [
        "-n",
        str(len(case["reply_ids"])),
        "-c",
        "1024",
        "-t",
        "1",
        "--temp",
        "0",
        "--no-display-prompt",
    ]
    return subprocess.run(
        [*command, "-fit", "off", *more],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        check=True,
    )


@pytest.fixture(scope="module")
def replies(module_user, files):
    def reply(server, case):
        request = {"prompt": prompt_of(case), "n_predict": len(case["reply_ids"]), "cache_prompt": False}
        return json.loads(server.ask("/completion", request).data)["content"]

    found = {}
    for quant in LAYOUTS:
        with module_user.serve("-m", files[quant], "--parallel", 1) as server:
            assert f"{quant} kernels" in server.said()
            found[quant] = [reply(server, case) for case in CASES]
    return found


@pytest.mark.parametrize("quant", LAYOUTS)
def test_every_confident_reply_matches(replies, quant):
    pairs = [
        (got, case["reply"])
        for got, case in zip(replies[quant], CASES, strict=True)
        if case["min_margin"] > SURE
    ]
    assert len(pairs) == 58
    assert [got for got, _ in pairs] == [expected for _, expected in pairs]


def test_the_three_kernels_agree_even_where_the_model_is_unsure(replies):
    assert replies["i2_s"] == replies["tl1"] == replies["tl2"]


@pytest.mark.parametrize("quant", LAYOUTS)
def test_the_file_chooses_the_kernel(module_user, files, quant):
    log = complete(module_user, files[quant], CASES[2], "-lv", "4").stderr
    assert set(re.findall(r"TRITFORGE_(\w+) model buffer", log)) == {quant}


@pytest.mark.parametrize("quant", LAYOUTS)
@pytest.mark.parametrize(
    "options", ["-ub 1", "-ub 2", "-ub 7", "-ub 31", "-ub 32", "-ub 512", "-t 3", "--no-repack", "-lm mmap"]
)
def test_batches_threads_and_buffers_do_not_change_the_reply(module_user, files, quant, options):
    case = CASES[0]
    assert len(case["prompt_ids"]) > 64
    assert completion_of(complete(module_user, files[quant], case, *options.split())) == case["reply"]


@pytest.mark.parametrize("stock", [False, True])
def test_the_stock_format_answers_too(module_user, files, monkeypatch, stock):
    monkeypatch.setenv("TRITFORGE_STOCK_KERNELS", str(int(stock)))
    result = complete(module_user, files["tq2_0"], CASES[4], "-lv", "4")
    assert completion_of(result) == CASES[4]["reply"]
    assert re.findall(r"TRITFORGE_(\w+) model buffer", result.stderr) == ([] if stock else ["groups"])


def chat(user, file, messages):
    system = ["-p", messages[0]["content"]] if messages[0]["role"] == "system" else []
    turns = "".join(message["content"] + "\n" for message in messages if message["role"] == "user")
    return user.run(
        "-m",
        file,
        "-cnv",
        "-temp",
        "0",
        "-t",
        "1",
        "--verbose",
        *system,
        stdin=turns,
    )


@pytest.mark.parametrize("index", [2, 4, 8, 14, 24, 41, 48, 53, 55])
def test_a_chat_shows_the_model_the_ids_of_its_training(module_user, files, index):
    case = CASES[index]
    result = chat(module_user, files["i2_s"], case["messages"])
    earlier = [message["content"] for message in case["messages"] if message["role"] == "assistant"]
    assert result.stdout == "".join(reply + "\n" for reply in [*earlier, case["reply"]])
    assert json.loads(re.findall(r"prompt ids: (.*)", result.stderr)[-1]) == case["prompt_ids"]


def test_the_other_tools_run_on_the_ternary_file(module_user, files, tmp_path):
    def tool(name, *args):
        result = subprocess.run(
            [module_user.home.bin / name, *args], capture_output=True, text=True, check=True
        )
        return result.stdout + result.stderr

    file, smaller = files["tl2"], tmp_path / "smaller.gguf"
    ids = tool("llama-tokenize", "-m", file, "-p", "Once upon a time", "--ids", "--log-disable")
    assert json.loads(ids.splitlines()[0]) == EXPECTED["completions"][0]["prompt_ids"]
    assert "tg2" in tool("llama-bench", "-m", file, "-p", "8", "-n", "2", "-r", "1", "-t", "1")
    log = tool("llama-perplexity", "-m", file, "-f", BUNDLED_MODEL / "heldout.txt", "-c", "512", "-t", "1")
    assert (
        1.4 < float(re.search(r"PPL = ([\d.]+)", log)[1]) < 1.9
    )  # its windows differ from transformers' 1.638

    tool(
        "llama-quantize",
        "--allow-requantize",
        "--pure",
        "--token-embedding-type",
        "q4_0",
        file,
        smaller,
        "Q4_0",
    )
    assert smaller.stat().st_size < file.stat().st_size - 500_000
    assert completion_of(complete(module_user, smaller, CASES[4])) == CASES[4]["reply"]
