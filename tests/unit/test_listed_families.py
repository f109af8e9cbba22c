"""The shape files of the families with a scale for each group, and telling their models apart."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from tritforge.architectures.base import Kind
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.llama import LLAMA
from tritforge.architectures.qwen3 import QWEN3
from tritforge.architectures.registry import gguf_architecture
from tritforge.architectures.rope import Yarn
from tritforge.checkpoint.config import read_config
from tritforge.errors import ModelError, ShapeError
from tritforge.formats.gguf_header import Header, TensorInfo
from tritforge.shapes.catalog import find_listed, load_catalog, recognise
from tritforge.shapes.published import Published
from tritforge.shapes.saving import save_new_model
from tritforge.shapes.shape_file import read_shape_file
from tritforge.shapes.tiles import Tile

CATALOG = load_catalog()
FLOATS = Published(())

HYBRID = """\
family: acme
models:
  - name: Acme
    architectures: [Qwen3_5ForCausalLM]
    hidden_size: 512
    intermediate_size: 1024
    num_hidden_layers: 4
    num_attention_heads: 4
    vocab_size: 1000
    linear_num_value_heads: 32
    weights: [PQ2_0, ptq1_0]
    embedding: low_bit
    tie_word_embeddings: true
    rotation_block: 512
"""


class Strict:
    def warn(self, text):
        raise AssertionError(text)


def recognised(name, label="a folder", **changes):
    model = find_listed(CATALOG, name)
    facts = {"dimensions": model.dimensions, "architecture": model.architecture, "published": model.published}
    found = recognise(CATALOG, label=label, reporter=Strict(), **facts | changes)
    return found and found.name


def header_of(config, **more_keys):
    architecture = config.architecture
    keys = {
        f"{architecture.name}.{key}": value
        for key, value in (architecture.gguf_keys(config) | more_keys).items()
    }
    names = [f"blk.0.{tensor.gguf_name}" for tensor in architecture.tensors(config.dimensions, 0)]
    tensors = tuple(TensorInfo(Path(), name, (), 0, 0, 0, "F32") for name in names)
    return Header(Path("m.gguf"), {"general.architecture": architecture.name} | keys, {}, tensors)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("BitNet-Embedding-0.6B", 596_336_640),
        ("BitNet-Embedding-270M", 268_211_072),
        ("Ternary-Bonsai-1.7B", 1_720_028_160),  # Qwen3-1.7B's, less 267 rows of the embedding
        ("Bonsai-8B", 8_188_548_096),
        ("Ternary-Bonsai-2-2B", 1_881_825_088),
        ("Ternary-Bonsai-2-27B", 26_895_998_464),
        ("Maple", 20_214_030_336),
    ],
)
def test_the_tensors_add_up_to_the_parameter_count(name, parameters):
    model = find_listed(CATALOG, name)
    sizes = model.dimensions
    layers = (model.architecture.tensors(sizes, layer) for layer in range(sizes.num_hidden_layers))
    outside = (1 + sizes.vocab_size * (2 - model.tied)) * sizes.hidden_size
    assert outside + sum(math.prod(tensor.shape) for layer in layers for tensor in layer) == parameters


def test_bonsai_2_27b_has_the_401_matrices_that_its_file_rotates():
    model = find_listed(CATALOG, "Ternary-Bonsai-2-27B")
    tensors = [
        tensor for layer in range(64) for tensor in model.architecture.tensors(model.dimensions, layer)
    ]
    assert sum(tensor.kind is Kind.MATRIX for tensor in tensors) + 1 == 401
    assert {shape.k for shape in model.matmuls} == {5120, 6144, 17408}


@pytest.mark.parametrize(
    ("name", "layouts", "last_matmul"),
    [
        ("Falcon-E-1B", ("i2_s", "tl1", "tl2"), (2048, 9216)),
        ("Bonsai-1.7B", ("q1_0",), (151669, 2048)),
        ("Ternary-Bonsai-2-2B", ("q2_0", "tq1_0"), (248320, 2048)),
        ("Maple", ("q2_0", "tq1_0"), (2048, 512)),
    ],
)
def test_layouts_and_a_low_bit_head(name, layouts, last_matmul):
    model = find_listed(CATALOG, name)
    assert (model.layouts, model.matmuls[-1]) == (layouts, last_matmul)


def test_every_model_is_recognised_by_its_contents_without_a_warning():
    assert [recognised(model.name) for model in CATALOG] == [model.name for model in CATALOG]


def test_a_name_does_not_turn_one_bit_into_ternary():
    assert recognised("Bonsai-8B", "prism-ml/Ternary-Bonsai-8B-gguf") == "Bonsai-8B"


def test_a_files_name_breaks_a_tie():
    assert recognised("Ternary-Bonsai-2.5-27B", "Ternary-Bonsai-2-27B-PQ2_0.gguf") == "Ternary-Bonsai-2-27B"


def test_the_models_that_they_were_made_from_are_not_taken_for_them():
    qwen3 = replace(find_listed(CATALOG, "Bonsai-1.7B").dimensions, vocab_size=151936)
    assert recognised("Bonsai-1.7B", dimensions=qwen3, published=FLOATS) is None
    assert recognised("Ternary-Bonsai-2-2B", published=FLOATS) is None
    assert recognised("BitNet-Embedding-0.6B", architecture=QWEN3, published=FLOATS) is None
    hybrid = asdict(find_listed(CATALOG, "Ternary-Bonsai-2-2B").dimensions)
    plain = Dimensions(*list(hybrid.values())[:7])
    assert recognised("Ternary-Bonsai-2-2B", dimensions=plain, architecture=LLAMA) is None


def test_a_size_that_maple_does_not_use_earns_no_warning():
    assert recognised(
        "Maple", dimensions=replace(find_listed(CATALOG, "Maple").dimensions, intermediate_size=512)
    )


def test_gguf_keys_read_back():
    for model in CATALOG:
        config = model.architecture.usual_config(model.dimensions)
        if model.architecture is QWEN3:
            config = replace(config, rope=replace(config.rope, yarn=Yarn(4, 8192)))
        header = header_of(config)
        assert gguf_architecture(header).read_gguf(header) == config


def test_a_draft_block_is_no_layer():
    model = find_listed(CATALOG, "Ternary-Bonsai-2-9B")
    header = header_of(
        model.architecture.usual_config(model.dimensions), block_count=33, nextn_predict_layers=1
    )
    assert gguf_architecture(header).gguf_dimensions(header) == model.dimensions


@pytest.mark.parametrize("name", ["Ternary-Bonsai-2-27B", "Bonsai-4B", "Maple", "BitNet-Embedding-270M"])
def test_a_saved_model_reads_back_with_its_last_matrix_tuned(name, tmp_path):
    model = find_listed(CATALOG, name)
    tile = Tile("i2_s", "avx2", model.matmuls[-1], 2, 16, 2)
    saved = save_new_model(tmp_path, model.architecture, model.dimensions, [tile], [], model.published)
    for field in ("architecture", "dimensions", "published"):
        assert getattr(saved, field) == getattr(model, field)
    assert saved.tiles == (tile,)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    linear_num_value_heads: 32\n", "", "linear_num_value_heads: missing"),
        ("value_heads: 32", "value_heads: 24", ":10: linear_num_value_heads: expected a multiple"),
        ("Qwen3_5For", "Qwen3For", ":10: linear_num_value_heads: Qwen3ForCausalLM has no such size"),
        ("    vocab", "    linear_key_head_dim: 64\n    vocab", "linear_value_head_dim: missing"),
        ("PQ2_0", "q4_0", ":11: weights: expected one of i2_s"),
        ("PQ2_0", "q1_0", ":11: weights: expected i2_s alone"),
        ("[PQ2_0, ptq1_0]", "[i2_s]", ":12: embedding: expected only beside"),
        ("size: 1024", "size: 1088", ":11: weights: needs rows of a multiple of 128"),
        ("block: 512", "block: 1024", ":14: rotation_block: needs rows of a multiple of 1024"),
        ("block: 512", "block: 384", "rotation_block: expected a power of two"),
        ("    tie", "    head: f16\n    tie", ":13: head: expected the embedding's type"),
    ],
)
def test_mistakes_name_their_line_and_key(old, new, message, tmp_path):
    path = tmp_path / "acme.yaml"
    path.write_text(HYBRID, "utf-8")
    assert read_shape_file(path)[0].published == Published(("pq2_0", "ptq1_0"), "low_bit", "low_bit", 512)
    path.write_text(HYBRID.replace(old, new), "utf-8")
    with pytest.raises(ShapeError, match=message):
        read_shape_file(path)


_YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64}
_LONG = {"rope_type": "longrope", "short_factor": [1] * 32, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("name", "settings", "key"),
    [
        ("Qwen3ForCausalLM", {"rope_scaling": _YARN | {"beta_fast": 16}}, "beta_fast"),
        ("Qwen3ForCausalLM", {"rope_scaling": _YARN | {"attention_factor": 1}}, "attention_factor"),
        ("Qwen3ForCausalLM", {"use_sliding_window": True}, "use_sliding_window"),
        ("LlamaForCausalLM", {"rope_scaling": _LONG | {"long_factor": [2] * 32}}, "long_factor"),
        ("MiniCPMForCausalLM", {"sparse_config": {"topk": 64}}, "sparse_config"),
        ("Gemma3TextModel", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("Gemma3TextModel", {"query_pre_attn_scalar": 100}, "query_pre_attn_scalar"),
        ("Qwen3_5ForCausalLM", {}, "Qwen3_5ForCausalLM"),
    ],
)
def test_a_setting_that_the_engine_lacks_is_refused_by_name(name, settings, key, tmp_path):
    sizes = asdict(Dimensions(256, 512, 2, 4, 2, 64, 512)) | {"max_position_embeddings": 256}
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [name]} | sizes | settings), "utf-8")
    with pytest.raises(ModelError, match=key):
        read_config(tmp_path / "config.json")
