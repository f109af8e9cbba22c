"""The types with a scale for each group: their bytes, and how a file that holds them is recognised."""

import gguf
import numpy as np
import pytest

from gguf_samples import write_gguf
from tritforge.convert.options import group_matmuls, layout_of
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import F16, PQ2_0, PTQ1_0, Q1_0, Q2_0, Q4_0, TQ1_0, TQ2_0, size_of
from tritforge.formats.groups import ENCODINGS

# A block with the scale 0.5, stored as 00 38. Its weights are -1 but for those given, as are zero bytes'.
BLOCKS = [
    ("q2_0", {0: 1, 1: 0, 3: 1, 62: 1}, "0038 86" + "00" * 14 + "20"),
    ("pq2_0", {0: 1, 1: 0, 3: 1, 64: 0, 127: 1}, "0038 86" + "00" * 15 + "01" + "00" * 14 + "80"),
    ("q1_0", {0: 1, 2: 1, 9: 1, 127: 1}, "0038 05 02" + "00" * 13 + "80"),
    ("tq2_0", {0: 1, 32: 0, 96: 1, 129: 0, 255: 1}, "86" + "00" * 31 + "00 01" + "00" * 29 + "80 0038"),
    (
        "ptq1_0",
        {0: 1, 16: 0, 48: 1, 64: 0, 81: 0, 113: 1, 120: 1, 127: 0},
        "cf" + "00" * 15 + "00 58" + "00" * 6 + "ab 04 0038",
    ),
    (
        "tq1_0",
        {0: 1, 32: 0, 96: 1, 128: 0, 161: 0, 225: 1, 240: 1, 255: 0},
        "cf" + "00" * 31 + "00 58" + "00" * 14 + "ab 00 00 04 0038",
    ),
]


@pytest.mark.parametrize(("name", "others", "text"), BLOCKS, ids=[block[0] for block in BLOCKS])
def test_a_block_s_literal_bytes(name, others, text):
    encoding, data = ENCODINGS[name], bytes.fromhex(text)
    codes = np.full((1, encoding.block_weights), -1, np.int8)
    codes[0, list(others)] = list(others.values())
    assert encoding.pack(codes, np.float16([[0.5]])).tobytes() == data
    assert np.array_equal(encoding.decode(np.frombuffer(data, np.uint8), codes.size), codes * 0.5)


def test_code_3_is_twice_the_scale():
    data = np.frombuffer(bytes.fromhex("0038 1b" + "55" * 15), np.uint8)
    assert ENCODINGS["q2_0"].decode(data, 64)[0, :5].tolist() == [1, 0.5, 0, -0.5, 0]


@pytest.mark.parametrize("name", ENCODINGS)
def test_rows_of_several_blocks(name):
    encoding, random = ENCODINGS[name], np.random.default_rng(1)
    codes = random.choice(np.int8([-1, 1] if name == "q1_0" else [-1, 0, 1]), (24, 768))
    scales = random.uniform(0.01, 1, (24, 768 // encoding.block_weights)).astype(np.float16)
    weights = codes * scales.astype(np.float32).repeat(encoding.block_weights, axis=1)
    data = encoding.pack(codes, scales)
    assert (data.dtype, data.shape) == (np.uint8, (24, size_of(encoding.type_id, 1, 768)))
    assert all(map(np.array_equal, encoding.unpack(data, 768), (codes, scales)))
    assert np.array_equal(encoding.decode(data.reshape(-1), 768), weights)
    if name in ("tq1_0", "tq2_0"):
        assert np.array_equal(data, gguf.quantize(weights, encoding.type_id))


def model(path, *tensors, values=(), architecture="qwen3"):
    """Each tensor is a shape, the id that labels it, and the type whose size it has."""
    stored = {
        f"blk.{n}.ffn_up.weight": (shape, label, bytes(size_of(real, int(np.prod(shape[:-1])), shape[-1])))
        for n, (shape, label, real) in enumerate(tensors)
    }
    return write_gguf(path / "x.gguf", architecture, dict(values), stored)


BIG, SMALL = (64, 512), (2, 128)  # SMALL takes 96 bytes with its padding, in groups of 64 as of 128


@pytest.mark.parametrize(
    ("label", "real", "name", "layout"),
    [
        (42, Q2_0, "Q2_0", "q2_0"),
        (42, PQ2_0, "PQ2_0", "q2_0"),
        (142, PQ2_0, "PQ2_0", "q2_0"),
        (143, PTQ1_0, "PTQ1_0", "tq1_0"),
        (41, Q1_0, "Q1_0", "q1_0"),
    ],
)
@pytest.mark.parametrize("behind", [0, 4096])
def test_all_tensors_of_an_id_are_read_alike(tmp_path, label, real, name, layout, behind):
    path = model(tmp_path, *((shape, label, real) for shape in (SMALL, BIG, SMALL, BIG)))
    path.write_bytes(path.read_bytes() + bytes(behind))
    header = check_runnable(path)
    assert {(tensor.type_id, tensor.type_name) for tensor in header.tensors} == {(real, name)}
    assert header.tensors[-1].nbytes == size_of(real, *BIG)
    assert layout_of(header, None) == layout_of(header, "tl2") == layout


@pytest.mark.parametrize(
    ("labelled", "message"),
    [
        ([(42, Q2_0), (42, PQ2_0)], "truncated"),
        ([(42, Q2_0), (42, PQ2_0), (42, Q2_0)], "takes 8,704 bytes where Q2_0 needs 9,216"),
        ([(42, PQ2_0), (42, Q2_0), (42, PQ2_0)], "takes 9,216 bytes where PQ2_0 needs 8,704"),
        ([(142, Q2_0), (142, Q2_0)], "PQ2_0 needs"),
        ([(143, PQ2_0), (143, PQ2_0)], "PTQ1_0 needs"),
        ([(42, Q1_0), (42, Q1_0), (42, Q1_0)], "Q2_0 needs"),
    ],
)
def test_a_wrong_label_is_refused(tmp_path, labelled, message):
    with pytest.raises(ModelError, match=message):
        check_runnable(model(tmp_path, *((BIG, *pair) for pair in labelled)))


def test_the_matrices_of_each_layout(tmp_path):
    shapes = {(64, 256): TQ2_0, (8, 32, 512): TQ1_0, (512, 512): Q4_0, (32, 192): Q2_0, (16, 128): PQ2_0}
    header = check_runnable(model(tmp_path, *((shape, kind, kind) for shape, kind in shapes.items())))
    assert list(group_matmuls(header).items()) == [("tq1_0", ((32, 512),)), ("q2_0", ((64, 256), (16, 128)))]
    assert layout_of(check_runnable(model(tmp_path, ((32, 192), Q2_0, Q2_0))), None) is None


def test_a_file_that_only_accompanies_a_model_is_named(tmp_path):
    with pytest.raises(ModelError, match="mmproj"):
        check_runnable(model(tmp_path, (BIG, F16, F16), architecture="clip"))
    with pytest.raises(ModelError, match="only a draft"):
        check_runnable(model(tmp_path, (BIG, F16, F16), architecture="dflash"))
    block = {"blk.4.nextn.eh_proj.weight": (BIG, Q4_0, bytes(size_of(Q4_0, *BIG)))}
    with pytest.raises(ModelError, match="only a draft"):
        check_runnable(write_gguf(tmp_path / "mtp.gguf", "qwen35", {}, block))
    trunk = {"blk.0.ffn_up.weight": block["blk.4.nextn.eh_proj.weight"]}
    check_runnable(write_gguf(tmp_path / "both.gguf", "qwen35", {}, trunk | block))
