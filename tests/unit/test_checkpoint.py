"""Every dialect gives the weights that it stands for, and what cannot be run faithfully is refused."""

import json
import math
import os
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

from tiny_models import ARCHITECTURES, TINY, build, build_llama2c
from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.weights import Dialect
from tritforge.errors import ModelError

Q = "model.layers.0.self_attn.q_proj.weight"
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def all_weights(checkpoint, sub_norm_names=()):
    weights = {
        "model.embed_tokens.weight": checkpoint.embeddings,
        "model.norm.weight": checkpoint.final_norm,
    } | ({} if checkpoint.tied else {"lm_head.weight": checkpoint.head})
    for index, layer in enumerate(checkpoint.layers):
        parts = dict(
            zip(
                ["input_layernorm", "post_attention_layernorm", *sub_norm_names],
                layer.norms.values(),
                strict=True,
            )
        )
        weights |= {f"model.layers.{index}.{k}.weight": v for k, v in (parts | layer.projections).items()}
    return {name: tensor.floats() for name, tensor in weights.items()}


def first_query(folder, **options):
    return read_checkpoint(folder, **options).layers[0].projections["self_attn.q_proj"]


def refusal(folder):
    with pytest.raises(ModelError) as caught:
        all_weights(read_checkpoint(folder))
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("dialect", "architecture", "recognised"),
    [
        ("packed", "llama", Dialect.PACKED),
        ("packed-multiply", "bitnet-b1.58", Dialect.PACKED),
        ("unpacked", "bitnet-b1.58", Dialect.TERNARY_FLOATS),
        ("latent", "bitnet-b1.58", Dialect.LATENT),
        ("latent", "llama", Dialect.LATENT),
        ("latent-unmarked", "bitnet", Dialect.LATENT),
        ("ternary-floats", "llama", Dialect.TERNARY_FLOATS),
        ("float", "llama", Dialect.FLOAT),
    ],
)
@pytest.mark.parametrize(("tied", "shards"), [(False, 1), (True, 3)])
def test_every_dialect_gives_its_real_weights(tmp_path, dialect, architecture, recognised, tied, shards):
    tiny = build(tmp_path, dialect, architecture=architecture, tied=tied, shards=shards)
    checkpoint = read_checkpoint(tmp_path)
    assert (checkpoint.dialect, checkpoint.tied) == (recognised, tied)
    assert (checkpoint.config.architecture.name, checkpoint.config.dimensions) == (architecture, TINY)
    np.testing.assert_equal(all_weights(checkpoint, ARCHITECTURES[architecture][3]), tiny.weights)


def test_a_packed_byte_holds_rows_a_quarter_of_the_matrix_apart(tmp_path):
    build(tmp_path, edit=lambda tensors: tensors[Q].fill(0x86))
    assert first_query(tmp_path).ternary().values[[5, 69, 133, 197], 0].tolist() == [1, 0, -1, 1]


@pytest.mark.parametrize(
    ("quantization", "weight"),
    [
        ({"quant_method": "bitnet", "linear_class": "autobitlinear"}, 4.0),
        ({"quant_method": "bitnet", "linear_class": "bitlinear"}, 0.25),
        ({"quant_method": "bitnet", "modules_to_not_convert": None}, 0.25),
        (..., 0.25),
    ],
)
def test_linear_class_decides_whether_the_scale_multiplies(tmp_path, quantization, weight):
    def all_plus_one(tensors):
        tensors[Q].fill(0xAA)
        tensors[f"{Q}_scale"] = np.float32([4])

    build(tmp_path, config={"quantization_config": quantization}, edit=all_plus_one)
    assert np.unique(first_query(tmp_path).floats()).tolist() == [weight]


@pytest.mark.parametrize(
    ("stored", "codes", "scale"),
    [
        ((0.9, 0.1, -0.5, -0.1), [1, 0, -1, 0], 0.4),
        ((0.5, 0, -0.5, 0), [1, 0, -1, 0], 0.5),  # already ternary: absmean would give 0.25
        ((0.5, -0.5, 1.5, -1.5), [0, 0, 1, -1], 1.0),  # ties go to even
        ((0, 0, 0, 0), [0, 0, 0, 0], 1e-5),
    ],
)
def test_rounding_of_float_weights(tmp_path, stored, codes, scale):
    build(
        tmp_path, "latent", edit=lambda tensors: tensors.update({Q: np.tile(np.float64(stored), (256, 64))})
    )
    ternary = first_query(tmp_path).ternary()
    assert (ternary.values[9, :4].tolist(), ternary.scale) == (codes, pytest.approx(scale))


def test_ternarize_admits_unmarked_latent_weights(tmp_path):
    tiny = build(tmp_path, "latent-unmarked")
    assert not read_checkpoint(tmp_path).is_ternary
    np.testing.assert_equal(all_weights(read_checkpoint(tmp_path, ternarize=True)), tiny.weights)


def test_embeddings_are_read_by_row_range(tmp_path):
    table = build(tmp_path).weights["model.embed_tokens.weight"]
    np.testing.assert_equal(read_checkpoint(tmp_path).embeddings.floats(500, 600), table[500:])


@pytest.mark.parametrize("stored", ["a copy", "another head", "only the head"])
def test_tied_models_that_store_a_head(tmp_path, stored):
    def store(tensors):
        table = tensors["model.embed_tokens.weight"]
        tensors["lm_head.weight"] = table.copy()
        if stored == "another head":
            tensors["lm_head.weight"][250] *= -1
        if stored == "only the head":
            del tensors["model.embed_tokens.weight"]

    build(tmp_path, tied=True, edit=store)
    assert read_checkpoint(tmp_path).tied == (stored != "another head")


@pytest.mark.parametrize(
    "spelling",
    [
        {"rope_theta": 1000000, "rope_scaling": LLAMA3},
        {
            "rope_theta": ...,
            "rope_parameters": LLAMA3 | {"rope_theta": 1e6},
            "torch_dtype": ...,
            "dtype": "float32",
        },
    ],
)
def test_llama3_rope_scaling_in_old_and_new_spelling(tmp_path, spelling):
    def scaled(frequency):
        wavelength = 2 * math.pi / frequency
        if wavelength < 8192 / 4:
            return frequency
        if wavelength > 8192:
            return frequency / 8
        share = (8192 / wavelength - 1) / 3
        return share * frequency + (1 - share) * frequency / 8

    build(tmp_path, config=spelling)
    expected = [scaled(1e6 ** (-pair / 32)) for pair in range(32)]
    np.testing.assert_allclose(read_checkpoint(tmp_path).config.rope.frequencies(), expected)


def test_optional_keys_take_their_defaults(tmp_path):
    omitted = dict.fromkeys(
        ["head_dim", "num_key_value_heads", "hidden_act", "architectures", "rope_theta"], ...
    )
    dimensions = replace(TINY, num_key_value_heads=4)
    build(tmp_path, dimensions=dimensions, config=omitted | {"sliding_window": 512, "rope_scaling": None})
    config = read_checkpoint(tmp_path).config
    assert (config.dimensions, config.architecture.name, config.rope.theta) == (dimensions, "llama", 10000)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"architectures": ["Qwen2ForCausalLM"]}, "Qwen2ForCausalLM"),
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"sliding_window": 64}, "sliding_window"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ({"rope_scaling": LLAMA3 | {"attention_factor": 2}}, "attention_factor"),
        ({"rope_scaling": LLAMA3 | {"high_freq_factor": 1}}, "high_freq_factor"),
        ({"final_logit_softcapping": 30}, "final_logit_softcapping"),
        ({"input_bits": 4}, "input_bits"),
        ({"quantization_config": {"quant_method": "gptq"}}, "gptq"),
        ({"quantization_config": {"quant_method": "bitnet", "use_rms_norm": True}}, "use_rms_norm"),
        ({"quantization_config": {"quant_method": "bitnet", "linear_class": "x"}}, "linear_class"),
        ({"quantization_config": {"quant_method": "bitnet", "modules_to_not_convert": ["mlp"]}}, "mlp"),
        ({"hidden_size": ...}, "no hidden_size"),
        ({"hidden_size": "256"}, "hidden_size"),
        ({"num_hidden_layers": 513}, "from 1 to 512"),
        ({"use_rms_norm": True}, "use_rms_norm"),
        ({"use_sub_norms": True}, "use_sub_norms"),
        ({"architectures": ["BitNetForCausalLM"], "use_sub_norms": False}, "use_sub_norms"),
        ({"rope_theta": 0}, "rope_theta"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings"),
        ({"num_hidden_layers": 3}, "model.layers.2"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
        ({"intermediate_size": 1024}, "[256, 256]"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(tmp_path, config, named):
    build(tmp_path, config=config)
    message = refusal(tmp_path)
    assert named in message
    assert "config.json" in message


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda tensors: tensors[Q].__setitem__((63, 255), 0b01110101), "code 3"),
        (lambda tensors: tensors.pop(f"{Q}_scale"), "weight_scale"),
        (lambda tensors: tensors.update({f"{Q}_scale": np.float32([0])}), "no scale"),
        (lambda tensors: tensors.update({f"{Q}_scale": np.ones(256, np.float32)}), "shape"),
        (lambda tensors: tensors.pop("lm_head.weight"), "lm_head"),
        (lambda tensors: tensors["model.norm.weight"].fill(np.nan), "NaN"),
        (lambda tensors: tensors.update({Q: np.ones((256, 256), np.int8)}), "'I8'"),
        (lambda tensors: tensors.update({Q.replace("weight", "bias"): np.ones(256)}), "q_proj.bias"),
    ],
)
def test_faulty_tensors_are_named(tmp_path, edit, named):
    build(tmp_path, edit=edit)
    assert named in refusal(tmp_path)


def test_a_truncated_or_missing_shard_is_named(tmp_path):
    build(tmp_path, shards=2)
    shard = tmp_path / "model-00002-of-00002.safetensors"
    os.truncate(shard, shard.stat().st_size // 2)
    assert f"{shard} is damaged: it is truncated" in refusal(tmp_path)
    shard.write_text("version https://git-lfs.github.com/spec/v1\n", encoding="utf-8")
    assert "git lfs pull" in refusal(tmp_path)
    shard.unlink()
    assert f"{shard} is missing" in refusal(tmp_path)


def test_an_index_cannot_lead_out_of_its_folder(tmp_path):
    build(tmp_path)
    build(tmp_path / "inner", shards=2)
    index = tmp_path / "inner" / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {Q: "../model.safetensors"}}), encoding="utf-8")
    assert "its own folder" in refusal(tmp_path / "inner")


@pytest.mark.parametrize("name", ["pytorch_model.bin", "pytorch_model-00001-of-00002.bin", "ckpt.pt"])
def test_pickled_weights_are_refused_with_advice(tmp_path, name):
    build(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / name).write_bytes(pickle.dumps({}))
    assert name in refusal(tmp_path)
    assert "save_pretrained" in refusal(tmp_path)


def test_a_path_without_a_model_is_explained(tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent")
    assert "holds no model" in refusal(tmp_path)
    (tmp_path / "adapter_model.safetensors").touch()
    (tmp_path / "adapter_config.json").touch()
    assert "adapter" in refusal(tmp_path)


def test_files_as_people_save_them(tmp_path):
    tiny = build(tmp_path / "my modèle", shards=2)
    for name in ("config.json", "model.safetensors.index.json"):
        text = (tiny.folder / name).read_text(encoding="utf-8")
        (tiny.folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tiny.folder / "._model-00001-of-00002.safetensors").write_bytes(b"macOS leaves these")
    for path in list(tiny.folder.iterdir()):
        path.rename(path.with_suffix(path.suffix.upper()))
    np.testing.assert_equal(all_weights(read_checkpoint(tiny.folder)), tiny.weights)


def test_a_hub_cache_of_symbolic_links(tmp_path):
    tiny = build(tmp_path / "blobs", shards=2)
    snapshot = tmp_path / "snapshots" / "abc"
    for folder in (snapshot, tmp_path / "snapshots" / "0ld", tmp_path / "refs"):
        folder.mkdir(parents=True)
    (tmp_path / "refs" / "main").write_text("abc", encoding="utf-8")
    for number, path in enumerate(list(tiny.folder.iterdir())):
        (snapshot / path.name).symlink_to(f"../../blobs/{number}")
        path.rename(path.with_name(str(number)))
    for folder in (snapshot, tmp_path):
        np.testing.assert_equal(all_weights(read_checkpoint(folder)), tiny.weights)
    (snapshot / "tokenizer_config.json").resolve().unlink()
    assert "broken link" in refusal(snapshot)


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("tied", [True, False])
def test_llama2c_gives_the_same_records(tmp_path, version, tied):
    tiny = build_llama2c(tmp_path, tied=tied, version=version)
    checkpoint = read_checkpoint(tmp_path)
    assert (checkpoint.config.dimensions, checkpoint.config.context_length) == (TINY, 128)
    np.testing.assert_equal(all_weights(checkpoint), tiny.weights)


def test_llama2c_folders(tmp_path):
    build_llama2c(tmp_path)
    custom = (tmp_path / "tokenizer.bin").rename(tmp_path / "tok512.bin")
    (tmp_path / "tokenizer.bin").write_bytes(b"the stock vocabulary")
    assert read_checkpoint(tmp_path).llama2c_tokenizer == custom

    other = tmp_path / "other.bin"
    other.write_bytes((tmp_path / "model.bin").read_bytes()[:-4])
    assert "several models" in refusal(tmp_path)
    assert read_checkpoint(tmp_path / "model.bin").tied
    assert f"{other} is truncated" in refusal(other)

    custom.unlink()
    (tmp_path / "tokenizer.bin").unlink()
    assert "no tokenizer.bin" in refusal(tmp_path / "model.bin")
    build_llama2c(tmp_path / "quantised", version=2)
    assert "--version 0" in refusal(tmp_path / "quantised")


def test_an_adapter_beside_the_weights_is_not_dropped(tmp_path):
    build(tmp_path)
    (tmp_path / "adapter_config.json").write_text("{}", encoding="utf-8")
    assert "holds an adapter" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("entries", "accepted"),
    [
        (["model.norm", "lm_head", "model.embed_tokens"], True),
        (["model.layers.7", "vision.*"], True),
        (["down_proj"], False),
        (["model.layers.1"], False),
        ([r"model\.layers.*o_proj"], False),
        (["(.*)*x"], False),
    ],
)
def test_unconverted_modules_matter_only_where_they_match_a_projection(tmp_path, entries, accepted):
    quantization = {"quant_method": "bitnet", "modules_to_not_convert": entries}
    build(tmp_path, config={"quantization_config": quantization})
    assert read_checkpoint(tmp_path) if accepted else "modules_to_not_convert" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("^model.", ""),
        ("^", "_orig_mod."),
        ("^", "module."),
        ("^", "base_model.model."),
        (r"(layers\.\d)", r"\1._checkpoint_wrapped_module"),
    ],
)
def test_the_names_that_training_tools_leave(tmp_path, old, new):
    def rename(tensors):
        for name in list(tensors):
            tensors[re.sub(old, new, name)] = tensors.pop(name)

    tiny = build(tmp_path, edit=rename)
    np.testing.assert_equal(all_weights(read_checkpoint(tmp_path)), tiny.weights)
