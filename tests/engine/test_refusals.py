"""Each refusal of the engine has a code, from which Python gets its error and its remedy."""

import math
import os
import re
import shutil
import sys
from dataclasses import dataclass

import gguf
import numpy as np
import pytest

from damage import damaged_copy
from engine_tools import ask, call, refusal, serving
from gguf_samples import metadata, republish, write_gguf
from tiny_models import build
from tritforge.convert.conversion import convert_file
from tritforge.errors import EngineError, ModelError
from tritforge.formats.gguf_header import Header, read_header
from tritforge.gateway.faults import HttpError
from tritforge.host.paths import KERNEL_LIBRARY, NATIVE, ROOT, THIRDPARTY
from tritforge.runtime import logs
from tritforge.runtime.refusals import Code, find_refusal

ROTATION = {
    "prism.hadamard.version": 1,
    "prism.hadamard.block_size": 128,
    "prism.hadamard.transform": "normalized-sylvester-walsh-hadamard",
    "prism.hadamard.axis": "input-last-dimension",
    "prism.hadamard.sign_mode": "identity",
    "prism.hadamard.weight_names": ["blk.0.ffn_up.weight"],
}


@dataclass
class Run:
    model: Header
    workers = extra = ()
    worker_key = ""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = build(tmp_path_factory.mktemp("model")).folder
    return convert_file(folder, folder / "model.gguf", quant="i2_s").path


def start_failure(engine_bin, file, *options):
    arguments = "-m", file, "-c", 64, "-t", 1, "-fit", "off", "--host", "127.0.0.1", "--port", 0, *options
    log = call(engine_bin / "llama-server", *arguments, status=1).stderr
    return logs.failure(1, log.splitlines(keepends=True), None, Run(read_header(file)))


@pytest.mark.parametrize(
    ("changes", "code", "cause"),
    [
        ({"tritforge.format_version": 2}, Code.UNSUPPORTED, "written by a newer tritforge"),
        ({"tritforge.kernel": "tl3"}, Code.UNSUPPORTED, "tritforge.kernel is 'tl3'"),
        ({"llama.block_count": 600}, Code.UNSUPPORTED, "600 layers"),
        ({"llama.block_count": 0}, Code.DAMAGED, "no layers"),
        ({"llama.block_count": 9}, Code.DAMAGED, "not found"),
        ({"llama.context_length": 0}, Code.DAMAGED, "context length is 0"),
        ({"tokenizer.ggml.pre": "new"}, Code.UNSUPPORTED, "pre-tokenizer type: 'new'"),
        ({"tokenizer.tritforge.version": 2}, Code.UNSUPPORTED, "a later version"),
        (ROTATION | {"prism.hadamard.version": 3}, Code.UNSUPPORTED, "version 3"),
        (ROTATION | {"prism.hadamard.version": None}, Code.DAMAGED, "no valid version"),
        (ROTATION | {"prism.hadamard.transform": "dct"}, Code.UNSUPPORTED, "transform: dct"),
        (ROTATION | {"prism.hadamard.axis": "output"}, Code.UNSUPPORTED, "axis: output"),
        (ROTATION | {"prism.hadamard.sign_mode": "seeded"}, Code.UNSUPPORTED, "sign_mode: seeded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_refused_with_a_code(engine_bin, model, tmp_path, changes, code, cause):
    found = find_refusal(refusal(engine_bin, republish(model, tmp_path / "a.gguf", changes=changes)))
    assert (found.code, cause in found.cause, ";" in found.cause) == (code, True, False), found


@pytest.mark.parametrize(
    ("architecture", "tensor", "code", "cause"),
    [
        ("new", ((4, 32), 0, bytes(512)), Code.UNSUPPORTED, "architecture: 'new'"),
        ("llama", ((4, 32), 135, bytes(512)), Code.UNSUPPORTED, "type 135"),
        ("llama", ((3, 172), 36, bytes(3 * 172 // 4 + 32)), Code.DAMAGED, "128-weight blocks"),
    ],
    ids=["architecture", "type", "shape"],
)
def test_a_tensor_is_refused_with_a_code(engine_bin, tmp_path, architecture, tensor, code, cause):
    file = write_gguf(tmp_path / "a.gguf", architecture, {}, {"blk.0.ffn_up.weight": tensor})
    found = find_refusal(refusal(engine_bin, file))
    assert (found.code, cause in found.cause) == (code, True), found


def test_a_files_fault_is_a_model_error_with_its_remedy(engine_bin, model, tmp_path):
    file = damaged_copy(model, tmp_path / "a.gguf", "blk.1.ffn_up.weight")
    error = start_failure(engine_bin, file)
    assert isinstance(error, ModelError) and isinstance(error, EngineError)
    assert error.cause == f"cannot load {file}: blk.1.ffn_up.weight is not ternary, so the file is damaged"
    assert error.remedy == "delete it, then download or convert it again"


def test_the_error_that_led_to_a_refusal_is_its_cause(engine_bin, tmp_path):
    file = write_gguf(tmp_path / "a.gguf", "llama", {}, {"blk.0.ffn_up.weight": ((4, 40), 8, bytes(170))})
    assert "40 elements per row" in start_failure(engine_bin, file).cause


@pytest.mark.posix
def test_lost_kernels_are_no_fault_of_the_file(engine_bin, model, tmp_path):
    shutil.copytree(engine_bin, tmp_path / "bin", symlinks=True, ignore=lambda *_: [KERNEL_LIBRARY])
    error = start_failure(tmp_path / "bin", model)
    assert not isinstance(error, ModelError)
    assert KERNEL_LIBRARY in error.cause and "build" in error.remedy


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_nor_is_want_of_memory(engine_bin, model, tmp_path):
    inner = 1 << 22  # 4 GiB for each matrix, which are holes in the file
    writer = gguf.GGUFWriter(file := tmp_path / "a.gguf", "llama")
    for key, value in (metadata(model) | {"llama.feed_forward_length": inner}).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    size = 0
    for tensor in read_header(model).tensors:
        shape = {"up": (inner, 256), "gate": (inner, 256), "down": (256, inner)}.get(
            tensor.name.removesuffix(".weight").rpartition("_")[2], tensor.shape
        )
        writer.add_tensor_info(tensor.name, shape, np.dtype(np.float32), 4 * math.prod(shape))
        size += 4 * math.prod(shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(file, file.stat().st_size + size + 32)
    limited = "-c", 'ulimit -v 4000000 && exec "$@"', "sh", engine_bin / "llama-server"
    log = call("sh", *limited, "-m", file, "-lm", "none", "-fit", "off", "--port", 0, status=1).stderr
    file.unlink()
    error = logs.failure(1, log.splitlines(), None)
    assert not isinstance(error, ModelError) and error.remedy.startswith("close other programs")


def test_a_template_that_cannot_be_parsed_is_named(engine_bin, model, tmp_path):
    file = republish(model, tmp_path / "a.gguf", changes={"tokenizer.chat_template": "{% frobnicate %}"})
    error = start_failure(engine_bin, file)
    assert re.fullmatch(r"llama.cpp cannot read this model's chat template \(.*frobnicate.*\)", error.cause)
    assert "--chat-template-file" in error.remedy


def test_a_conversation_that_the_template_refuses_or_fails_on_gets_a_code(engine_bin, model, tmp_path):
    template = (
        "{% for m in messages %}{% if m.content == 'No' %}{{ raise_exception('Say yes.') }}{% endif %}"
        "{% if m.content == 'Break' %}{{ m.content | no_such_filter }}{% endif %}{{ m.content }}{% endfor %}"
    )
    file = republish(model, tmp_path / "a.gguf", changes={"tokenizer.chat_template": template})
    with serving(engine_bin, file) as port:
        for content, code, words in [
            ("No", Code.TEMPLATE_REFUSED, "Say yes."),
            ("Break", Code.TEMPLATE_FAILED, "no_such_filter"),
        ]:
            body = {"messages": [{"role": "user", "content": content}]}
            status, answer = ask(port, "/v1/chat/completions", body)
            assert answer["error"]["message"].startswith(f"[tritforge:{code.value}] ")
            shown = HttpError.from_engine(answer["error"]).said["message"]
            assert status == 400 and words in shown and "chat template" in shown and "[tritforge" not in shown


def test_the_engine_python_and_the_manual_know_the_same_codes():
    sources = [NATIVE / "loader/refusals.h", NATIVE / "hooks/server.cpp", *THIRDPARTY.glob("patches/*.patch")]
    text = "".join(source.read_text("utf-8") for source in sources)
    written = set(re.findall(r'(?:\[\] += "|coded\("|\[tritforge:)([a-z-]+)["\]]', text))
    manual = (
        (ROOT / "docs/architecture.md").read_text("utf-8").partition("### Refusals")[2].partition("###")[0]
    )
    assert written == {code.value for code in Code} == set(re.findall(r"(?m)^\| `([a-z-]+)` \|", manual))
