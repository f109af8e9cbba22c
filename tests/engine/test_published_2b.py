"""The published BitNet-b1.58-2B-4T file's faults, on a file with its metadata and one blank layer."""

import json
import math
import os
import re

import gguf
import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

from tritforge.architectures.llama import LLAMA
from tritforge.formats.ggml_types import I2_S
from tritforge.shapes.catalog import find_listed, load_catalog

SIZES = find_listed(load_catalog(), "BitNet-2B-4T").dimensions
WRONG_TEMPLATE = "{% for m in messages %}Human: {{ m.content }} BITNETAssistant: {{ eos_token }}{% endfor %}"
SPECIAL = {128000: "<|begin_of_text|>", 128001: "<|end_of_text|>", 128009: "<|eot_id|>"}
MERGES = ["1 2", "12 3", "4 5", "45 6", "123 456"]  # the last applies only if digits are not split in threes
TOKENS = [*bytes_to_unicode().values(), *(merge.replace(" ", "") for merge in MERGES)]
TOKENS += [SPECIAL.get(index, f"unused{index}") for index in range(len(TOKENS), SIZES.vocab_size)]
ONE_LAYER = ("--no-warmup", "--override-kv", "bitnet.block_count=int:1")


def write_2b(path, architecture, layers=SIZES.num_hidden_layers, template=WRONG_TEMPLATE):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(4096)
    writer.add_embedding_length(SIZES.hidden_size)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(SIZES.intermediate_size)
    writer.add_head_count(SIZES.num_attention_heads)
    writer.add_head_count_kv(SIZES.num_key_value_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000.0)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([3 if index in SPECIAL else 1 for index in range(len(TOKENS))])
    writer.add_token_merges(MERGES)
    writer.add_bos_token_id(128000)
    writer.add_eos_token_id(128001)
    writer.add_chat_template(template)

    hidden, inner = SIZES.hidden_size, SIZES.intermediate_size
    table = (SIZES.vocab_size, hidden)
    tensors = [("token_embd", table, gguf.GGMLQuantizationType.Q4_0, math.prod(table) // 32 * 18)]
    tensors.append(("output_norm", (hidden,), gguf.GGMLQuantizationType.F32, 4 * hidden))
    projections = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    for name, (m, k) in zip(projections, [matrix.shape for matrix in LLAMA.matrices(SIZES)], strict=True):
        tensors.append((f"blk.0.{name}", (m, k), I2_S, m * k // 4 + 32))
    norms = {"attn_norm": hidden, "attn_sub_norm": hidden, "ffn_norm": hidden, "ffn_sub_norm": inner}
    for name, size in norms.items():
        tensors.append((f"blk.0.{name}", (size,), gguf.GGMLQuantizationType.F32, 4 * size))
    for name, shape, type_id, size in tensors:
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype(np.int8), size, type_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.seek(math.ceil(path.stat().st_size / 32) * 32)
        for _, _, type_id, size in tensors:  # the least that passes for weights; the rest is a hole
            start = b"\x55" * (size - 32) if type_id == I2_S else b"\x01"
            file.write(start)
            file.seek(size - len(start), os.SEEK_CUR)
        file.truncate()
    return path


def first_turn(user, file):
    """The pieces of the prompt, and llama.cpp's log."""
    flags = [
        "-m",
        file,
        "-cnv",
        "-p",
        "Be",
        "-n",
        0,
        "-c",
        256,
        "--verbose",
        "--",
        *ONE_LAYER,
    ]
    log = user.run(*flags, stdin=" 1234567 \n").stderr
    return [TOKENS[index] for index in json.loads(re.search(r"prompt ids: (.*)", log)[1])], log


@pytest.mark.parametrize("architecture", ["bitnet-b1.58", "bitnet-25", "bitnet"])
def test_it_is_corrected_in_memory(user, architecture):
    file = write_2b(user.cwd / "ggml-model-i2_s.gguf", architecture)
    written = file.stat().st_mtime_ns
    pieces, log = first_turn(user, file)
    assert pieces == [
        "<|begin_of_text|>",
        *"System:ĠBe",
        "<|eot_id|>",
        *"User:Ġ",
        "123",
        "456",
        "7",
        "<|eot_id|>",
        *"Assistant:Ġ",
    ]
    assert set(re.findall(r"EOG token += (\d+)", log)) == {"128001", "128009"}
    assert re.search(r"EOS token += 128009", log)
    assert re.search(r"bitnet.hidden_activation +str += relu2", log)
    assert file.stat().st_mtime_ns == written


def test_the_corrections_get_one_line_of_notice(user):
    file = write_2b(user.cwd / "ggml-model-i2_s.gguf", "bitnet-b1.58")
    _, notice = user.run("-m", file, "-cnv", "-c", "256", "--", *ONE_LAYER).stderr.splitlines()
    assert notice.endswith("as BitNet-b1.58-2B-4T was trained: pre-tokenizer, chat template, stop token")


def test_it_is_not_exported_for_stock_llama_cpp_under_another_name(user):
    file = write_2b(user.cwd / "relabelled.gguf", "bitnet")
    assert (
        "SiLU for squared ReLU"
        in user.tritforge("convert", file, "-q", "tq2_0", "-o", "out.gguf", status=1).stderr
    )


def test_a_fine_tune_keeps_its_own_template(user):
    template = "{% for message in messages %}[{{ message['content'] }}]{% endfor %}"
    pieces, log = first_turn(user, write_2b(user.cwd / "tuned.gguf", "bitnet-b1.58", template=template))
    assert pieces == ["<|begin_of_text|>", *"[Be][Ġ", "123", "456", *"7Ġ]"]
    assert re.search(r"EOS token += 128001", log)


def test_another_model_with_the_same_faults_is_left_alone(user):
    pieces, log = first_turn(user, write_2b(user.cwd / "other.gguf", "bitnet-b1.58", layers=1))
    assert "BITNETAssistant" in "".join(pieces)
    assert "corrected" not in log
