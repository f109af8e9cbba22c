"""BitNet's embedding models convert to the tensors and keys of the published I2_S files."""

import json

import numpy as np
import pytest

from gguf_samples import decoded, metadata, tensor_types
from group_models import embedding_model, ordinary
from tritforge.checkpoint.config import read_config
from tritforge.convert.conversion import convert_file
from tritforge.errors import ModelError

PROJECTIONS = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
NORMS = {"input_layernorm": "attn_norm", "self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"}
OWN_NORMS = {
    "qwen3": {"post_attention_layernorm": "ffn_norm"},
    "gemma3_text": {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    },
}


def convert(folder):
    return convert_file(folder, folder / "out.gguf", quant="i2_s").path


def edit_json(path, change):
    values = json.loads(path.read_bytes())
    change(values)
    path.write_text(json.dumps(values), encoding="utf-8")


@pytest.mark.parametrize("family", OWN_NORMS)
@pytest.mark.parametrize(("dialect", "prefix"), [("latent-unmarked", ""), ("packed", "model.")])
def test_tensors_and_keys(tmp_path, family, dialect, prefix):
    offset = int(family == "gemma3_text")

    def edit(tensors):
        tensors["model.layers.0.input_layernorm.weight"] *= 1 - offset  # as Gemma's gains begin

    real = embedding_model(tmp_path, family, dialect, prefix=prefix, edit=edit)
    layer = {name.removeprefix("model.layers.0.").removesuffix(".weight"): real[name] for name in real}
    expected = {"token_embd": layer["model.embed_tokens"], "output_norm": layer["model.norm"] + offset}
    expected |= {f"blk.0.{new}": layer[old] + offset for old, new in (NORMS | OWN_NORMS[family]).items()}
    for old, new in PROJECTIONS.items():
        expected |= {f"blk.0.{new}": layer[old], f"blk.0.{new}_norm_in": layer[f"{old}.norm"]}
    path = convert(tmp_path)
    actual, types, keys = decoded(path), tensor_types(path), metadata(path)
    assert actual.keys() == {f"{name}.weight" for name in expected}
    for name, weights in expected.items():
        np.testing.assert_allclose(actual[f"{name}.weight"], weights, rtol=0, atol=1e-7, err_msg=name)
    assert {types[f"blk.0.{name}.weight"] for name in PROJECTIONS.values()} == {"I2_S"}
    name = family.removesuffix("_text")
    assert (keys["general.architecture"], keys[f"{name}.pooling_type"]) == (name, 3)
    assert (types["token_embd.weight"], keys["tokenizer.ggml.add_eos_token"]) == ("F16", True)


def test_the_norms_and_not_the_class_tell_an_embedding_model(tmp_path):
    def edit(tensors):
        for name in [name for name in tensors if "_proj.norm" in name]:
            tensors[name.replace(".norm", ".rms_norm")] = tensors.pop(name)
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] * 2

    quantization = {"quant_method": "bitnet", "use_rms_norm": True}
    config = {"architectures": ["Qwen3ForCausalLM"], "quantization_config": quantization}
    embedding_model(tmp_path / "bitnet", "qwen3", "packed", prefix="model.", edit=edit, config=config)
    assert read_config(tmp_path / "bitnet/config.json")[0].architecture.embeds
    types = tensor_types(convert(tmp_path / "bitnet"))
    assert ("blk.0.attn_q_norm_in.weight" in types, "output.weight" in types) == (True, False)

    edit_json(tmp_path / "bitnet/config.json", lambda values: values.update(rms_norm_eps=1e-5))
    with pytest.raises(ModelError, match=r"quantization_config\.rms_norm_eps"):
        convert(tmp_path / "bitnet")
    ordinary(tmp_path / "plain", config={"architectures": ["Qwen3Model"]})
    with pytest.raises(ModelError, match="only those of BitNet"):
        convert(tmp_path / "plain")


def test_the_token_that_the_tokenizer_appends_ends_every_text(tmp_path):
    def edit(values):
        single = [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "end"}}]
        frame = {"type": "TemplateProcessing", "single": single, "special_tokens": {"end": {"ids": [7]}}}
        values["post_processor"] = frame
        values["added_tokens"].append({"id": 300, "content": "<image_soft_token>", "special": True})

    embedding_model(tmp_path, "gemma3_text")
    edit_json(tmp_path / "tokenizer.json", edit)
    keys = metadata(convert(tmp_path))
    assert (keys["tokenizer.ggml.eos_token_id"], len(keys["tokenizer.ggml.tokens"])) == (7, 300)


@pytest.mark.parametrize(("family", "end"), [("qwen3", "<|endoftext|>"), ("gemma3_text", "<eos>")])
def test_otherwise_it_is_the_end_of_a_text_and_not_of_a_turn(tmp_path, family, end):
    embedding_model(tmp_path, family)
    for file in tmp_path.glob("tokenizer*.json"):
        file.write_bytes(file.read_bytes().replace(b"<|im_start|>", end.encode()))
    keys = metadata(convert(tmp_path))
    assert keys["tokenizer.ggml.tokens"][keys["tokenizer.ggml.eos_token_id"]] == end


def test_other_poolings_are_refused(tmp_path):
    embedding_model(tmp_path, "qwen3")
    (tmp_path / "1_Pooling").mkdir()
    pooling = tmp_path / "1_Pooling/config.json"
    pooling.write_text('{"pooling_mode_lasttoken": true, "pooling_mode_mean_tokens": false}', "utf-8")
    convert(tmp_path)
    (tmp_path / "2_Dense").mkdir()
    with pytest.raises(ModelError, match="2_Dense is a further layer"):
        convert(tmp_path)
    pooling.write_text('{"pooling_mode_mean_tokens": true}', "utf-8")
    with pytest.raises(ModelError, match="pooling_mode_mean_tokens"):
        convert(tmp_path)
