"""What the engine accepts and refuses as it loads a file, whichever tool was started."""

import re
import struct
import subprocess
from functools import partial

import gguf
import numpy as np
import pytest

from damage import damaged_copy
from gguf_samples import metadata, republish, tensor_bytes, tensor_types, write_gguf
from tiny_models import build
from tritforge.convert.conversion import convert_file
from tritforge.formats.gguf_header import read_header

MATRIX = "blk.1.ffn_up.weight"
CODES = 512 * 256 // 4


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = build(tmp_path_factory.mktemp("model"), architecture="bitnet-b1.58").folder
    return convert_file(folder, folder / "model.gguf", quant="i2_s").path


def call(tool, *arguments, status=0):
    result = subprocess.run(
        [tool, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture
def complete(engine_bin):
    flags = ["-p", "abc", "-n", "16", "-c", "64", "-t", "1", "--temp", "0", "-no-cnv", "-fit", "off"]
    return partial(call, engine_bin / "llama-completion", *flags, "--ignore-eos", "-m")


@pytest.mark.parametrize("options", ["", "--no-repack", "--no-repack -lm mmap", "-lm mmap"])
def test_an_unused_code_is_refused_however_the_weights_are_held(complete, model, tmp_path, options):
    file = damaged_copy(model, tmp_path / "a.gguf", MATRIX, CODES - 1, b"\x57")
    assert f"{MATRIX} is not ternary" in complete(file, *options.split(), status=1).stderr


@pytest.mark.parametrize(
    ("name", "at", "data", "words"),
    [
        (MATRIX, CODES, struct.pack("<f", -0.5), "has a scale of -0.5"),
        (MATRIX, CODES, struct.pack("<f", np.inf), "has a scale of inf"),
        (MATRIX, CODES - 100, bytes(132), "has a scale of 0"),
        (MATRIX, 1000, bytes(8192), "has a stretch of zero bytes"),
        ("output_norm.weight", 0, bytes(1024), "is all zeros"),
        ("output.weight", 0, bytes(512 * 256 // 32 * 34), "is all zeros"),
        ("blk.0.attn_sub_norm.weight", 8, struct.pack("<f", np.nan), "holds a value that is not a finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_weights_that_no_training_gives_are_refused(complete, model, tmp_path, name, at, data, words):
    file = damaged_copy(model, tmp_path / "a.gguf", name, at, data)
    assert f"{name} {words}" in complete(file, status=1).stderr


@pytest.mark.parametrize("scale", [0, 1e-5])
def test_a_matrix_of_zeros_is_no_damage(complete, model, tmp_path, scale):
    complete(damaged_copy(model, tmp_path / "a.gguf", MATRIX, 0, b"\x55" * CODES + struct.pack("<f", scale)))


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("rope.freq_base", 0.0, "RoPE base is 0"),
        ("rope.freq_base", float("nan"), "RoPE base is nan"),
        ("rope.scaling.factor", -2.0, "RoPE scaling factor is -2"),
        ("attention.layer_norm_rms_epsilon", -1.0, "norm epsilon is -1"),
        ("attention.layer_norm_rms_epsilon", 1e9, "norm epsilon is 1e+09"),
        ("rope.freq_base", 1e-30, "RoPE base is 1e-30"),
        ("context_length", 0, "context length is 0"),
    ],
)
def test_settings_that_no_training_has_are_refused(complete, model, tmp_path, key, value, words):
    file = republish(model, tmp_path / "a.gguf", architecture="bitnet", changes={f"bitnet.{key}": value})
    assert words in complete(file, status=1).stderr


@pytest.mark.parametrize("tensors_in_first", [0, 9])
def test_a_split_file_is_corrected_and_gets_its_kernel(complete, model, tmp_path, tensors_in_first):
    changes = {"tritforge.kernel": "tl2"}
    whole = republish(model, tmp_path / "whole.gguf", architecture="bitnet-b1.58", changes=changes)
    tensors, stored = read_header(whole).tensors, tensor_bytes(whole)
    for number, part in enumerate([tensors[:tensors_in_first], tensors[tensors_in_first:]]):
        writer = gguf.GGUFWriter(tmp_path / f"a-{number + 1:05}-of-00002.gguf", "bitnet-b1.58")
        for key, value in metadata(whole).items() if number == 0 else ():
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        writer.add_uint16("split.no", number)
        writer.add_uint16("split.count", 2)
        writer.add_int32("split.tensors.count", len(tensors))
        for tensor in part:
            writer.add_tensor_info(
                tensor.name, tensor.shape, np.dtype(np.int8), tensor.nbytes, tensor.type_id
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in part:
            writer.write_tensor_data(np.frombuffer(stored[tensor.name], np.uint8))
        writer.close()
    result = complete(tmp_path / "a-00001-of-00002.gguf", "-lv", "4")
    assert result.stdout == complete(model).stdout
    assert set(re.findall(r"TRITFORGE_(\w+) model buffer", result.stderr)) == {"tl2"}


def test_an_adapter_may_name_the_architecture_as_bitnet_cpp_does(complete, model, tmp_path):
    published = republish(model, tmp_path / "published.gguf", architecture="bitnet-b1.58")
    rng = np.random.default_rng(0)
    tensors = {
        f"{MATRIX}.lora_{side}": (shape, 0, rng.standard_normal(shape, np.float32).tobytes())
        for side, shape in {"a": (4, 256), "b": (512, 4)}.items()
    }

    def adapter(architecture):
        keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 4.0}
        return write_gguf(tmp_path / "adapter.gguf", architecture, keys, tensors)

    (text,) = {
        complete(file, "--lora", adapter(name)).stdout
        for file in (published, model)
        for name in ("bitnet", "bitnet-b1.58", "bitnet-25")
    }
    assert text != complete(published).stdout
    assert "arch mismatch" in complete(published, "--lora", adapter("llama"), status=1).stderr


def test_llama_quantize_never_labels_ternary_weights_as_something_else(engine_bin, model, tmp_path):
    quantize, out = partial(call, engine_bin / "llama-quantize", "--allow-requantize"), tmp_path / "out.gguf"
    for wanted in ("TQ2_0", "Q4_0", "F16"):
        assert "use `tritforge convert" in quantize(model, out, wanted, status=1).stderr
        assert not out.exists()
    assert "stay I2_S" in quantize("--token-embedding-type", "q4_0", model, out, "Q8_0").stderr
    assert (tensor_types(out)["token_embd.weight"], tensor_types(out)[MATRIX]) == ("Q4_0", "I2_S")
    assert metadata(out)["general.file_type"] == metadata(model)["general.file_type"]
