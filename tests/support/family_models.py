"""Seeded tiny models of the families with a scale for each group, and of BitNet's embedding models.

Names, keys and the rotation are spelled out here from the formats' descriptions, and are not taken from
the architectures under test. Every group has a scale of its own, so that taking a neighbour's shows.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np

from tritforge.bench.synth import write_tokenizer
from tritforge.checkpoint.safetensors import NewTensor, write_safetensors
from tritforge.convert import vocabulary
from tritforge.convert.conversion import convert_file
from tritforge.formats.groups import ENCODINGS

VOCABULARY, HIDDEN, CONTEXT = 320, 256, 512
PROJECTIONS = ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down")


@dataclass
class Built:
    source: Path  # a checkpoint, or a GGUF file where the family is published only so
    config: dict = field(default_factory=dict)  # for transformers, and so are
    weights: dict = field(default_factory=dict)  # the real weights
    quant: str | None = None

    def gguf(self):
        if self.quant is None:
            return self.source
        return convert_file(
            self.source,
            self.source / "model.gguf",
            quant=self.quant,
            embd_type="f16" if self.quant == "i2_s" else None,
        ).path


class Draw:
    def __init__(self, group=128, one_bit=False):
        # RandomState's stream, unlike Generator's, is the same in every NumPy.
        self.rng, self.group, self.values = (
            np.random.RandomState(0),
            group,
            [-1, 1] if one_bit else [-1, 0, 1],
        )

    def matrix(self, *shape, size=1.0):
        """Low-bit, and exact in float16. It multiplies its input's size by about `size`."""
        group = self.group or shape[-1] * shape[-2]
        scales = self.rng.uniform(0.4, 1.8, (np.prod(shape) // group, 1)) * size / shape[-1] ** 0.5
        scales *= 1 if 0 in self.values else 0.8  # zeros add nothing
        codes = self.rng.choice(self.values, (len(scales), group))
        return np.float32(codes * np.float16(scales)).reshape(shape)

    def floats(self, low, high, *shape):
        return np.float32(np.float16(self.rng.uniform(low, high, shape)))

    def gain(self, size):
        return self.floats(0.5, 1.5, size)


def _sizes(layers, head_dim=64, inner=512):
    return {
        "hidden_size": HIDDEN,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": head_dim,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-6,
        "bos_token_id": VOCABULARY - 3,
        "eos_token_id": VOCABULARY - 1,
    }


def _transformer(draw, config, *, low_bit_tables, more_norms=(), head_norms=True, input_norms=False):
    inner, head = config["intermediate_size"], config["head_dim"]
    shapes = [(4 * head, HIDDEN), (2 * head, HIDDEN), (2 * head, HIDDEN), (HIDDEN, 4 * head)]
    shapes += [(inner, HIDDEN), (inner, HIDDEN), (HIDDEN, inner)]
    weights = {"model.norm": draw.gain(HIDDEN)}
    for name in ["model.embed_tokens", "lm_head"][: 2 - config["tie_word_embeddings"]]:
        table = (VOCABULARY, HIDDEN)
        weights[name] = draw.matrix(*table, size=2) if low_bit_tables else draw.floats(-0.2, 0.2, *table)
    for layer in range(config["num_hidden_layers"]):
        own = {f"{name}_layernorm": draw.gain(HIDDEN) for name in ("input", "post_attention", *more_norms)}
        own |= {f"self_attn.{name}_norm": draw.gain(head) for name in "qk" if head_norms}
        for name, shape in zip(PROJECTIONS, shapes, strict=True):
            own[f"{name}_proj"] = draw.matrix(*shape)
            own |= {f"{name}_proj.norm": draw.gain(shape[1])} if input_norms else {}
        weights |= {f"model.layers.{layer}.{name}": values for name, values in own.items()}
    return {f"{name}.weight": values for name, values in weights.items()}


def _checkpoint(folder, config, stored):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config), "utf-8")
    write_tokenizer(folder, VOCABULARY)

    def tensor(name, values):
        values = values if values.dtype == np.uint8 else np.float16(values)
        return NewTensor(name, "U8" if values.dtype == np.uint8 else "F16", values.shape, lambda: [values])

    write_safetensors(folder / "model.safetensors", [tensor(*item) for item in stored.items()])
    return folder


def bonsai(folder, quant, *, tied=True):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": CONTEXT // 4}
    config = _sizes(2, head_dim=128, inner=384) | {"model_type": "qwen3", "tie_word_embeddings": tied}
    config |= {"architectures": ["Qwen3ForCausalLM"], "rope_theta": 1e4, "rope_scaling": yarn}
    weights = _transformer(Draw(one_bit=quant == "q1_0"), config, low_bit_tables=True)
    return Built(_checkpoint(folder, config, weights), config, weights, quant)


def trilm(folder, quant):
    config = _sizes(2) | {"model_type": "llama", "tie_word_embeddings": False, "rope_theta": 1e4}
    weights = _transformer(Draw(256), config, low_bit_tables=False, head_norms=False)
    return Built(_checkpoint(folder, config, weights), config, weights, quant)


def bitcpm(folder):
    """Transformers lacks MiniCPM, but its Granite is the same network with other names for the factors."""
    factors = np.linspace(1, 6, 32).tolist()
    rope = {"rope_type": "longrope", "short_factor": factors, "long_factor": factors}
    common = _sizes(2) | {"tie_word_embeddings": True, "rope_theta": 1e4}
    common["rope_scaling"] = rope | {"original_max_position_embeddings": CONTEXT}
    own = {"architectures": ["MiniCPMForCausalLM"], "scale_emb": 3, "scale_depth": 1.1, "dim_model_base": 128}
    granite = {"model_type": "granite", "embedding_multiplier": 3.0, "residual_multiplier": 1.1 / 2**0.5}
    granite |= {"logits_scaling": HIDDEN / 128, "attention_multiplier": 64**-0.5}
    weights = _transformer(Draw(256), common, low_bit_tables=False, head_norms=False)
    return Built(_checkpoint(folder, common | own, weights), common | granite, weights, "tq2_0")


def embedding(folder, backbone):
    """Qwen3's is packed. Gemma's is stored as floats, and has a window in one layer."""
    config = _sizes(2) | {"model_type": backbone, "tie_word_embeddings": True, "rope_theta": 1e5}
    if backbone == "qwen3":
        config |= {"architectures": ["Qwen3Model"]}
    else:
        config |= {"architectures": ["Gemma3TextModel"], "query_pre_attn_scalar": 64, "sliding_window": 12}
        config |= {"layer_types": ["sliding_attention", "full_attention"], "rope_local_base_freq": 100.0}
    more = () if backbone == "qwen3" else ("pre_feedforward", "post_feedforward")
    weights = _transformer(Draw(None), config, low_bit_tables=False, more_norms=more, input_norms=True)
    if backbone != "qwen3":  # Gemma's own norms count from 1
        weights |= {
            name: gain - 1 for name, gain in weights.items() if gain.ndim == 1 and "_proj" not in name
        }
    stored, marks = {name.removeprefix("model."): values for name, values in weights.items()}, {}
    for name in [name for name in stored if backbone == "qwen3" and name.endswith("_proj.weight")]:
        quarters = np.split(np.uint8(np.sign(stored[name]) + 1), 4)
        stored[f"{name}_scale"] = stored[name].max(keepdims=True)[0]
        stored[name] = sum(quarter << 2 * at for at, quarter in enumerate(quarters))
        marks = {"quantization_config": {"quant_method": "bitnet", "linear_class": "autobitlinear"}}
    return Built(_checkpoint(folder, config | marks, stored), config, weights, "i2_s")


def bonsai2(folder, encoding, *, rotated, tied=False, draft=False):
    """Three delta nets, with 2 key and 6 value heads of 64, and then attention."""
    draw, values = Draw(one_bit=encoding == "q1_0"), 6 * 64
    signs = {width: draw.rng.choice([-1, 1], width) for width in (HIDDEN, values)}
    hadamard = np.float32([[(-1) ** (r & c).bit_count() for c in range(128)] for r in range(128)]) / 128**0.5
    low_bit, floats, real = {}, {}, {}

    def matrix(name, *shape, size=1.0):
        """Stores one, and gives what it does to a plain input."""
        low_bit[f"{name}.weight"] = stored = draw.matrix(*shape, size=size)
        return (
            np.float32((stored.reshape(-1, 128) @ hadamard).reshape(shape) * signs[shape[1]])
            if rotated
            else stored
        )

    def norm(name, size, mean=1.0):
        floats[f"{name}.weight"] = draw.gain(size) * mean
        return floats[f"{name}.weight"] - 1

    def grouped(rows, start=0):
        """The file deals the value heads to the key heads in turn. Transformers keeps each one's together."""
        heads = rows[start:].reshape(3, 2, -1).swapaxes(0, 1)
        return np.concatenate([rows[:start], heads.reshape(rows[start:].shape)])

    # Large embeddings keep the rounding of each layer from growing in the next, as training does.
    real["model.embed_tokens.weight"] = matrix("token_embd", VOCABULARY, HIDDEN, size=8)
    real |= {} if tied else {"lm_head.weight": matrix("output", VOCABULARY, HIDDEN, size=8)}
    real["model.norm.weight"] = norm("output_norm", HIDDEN, 0.1875)
    for layer in range(4):
        at = f"blk.{layer}."
        own = {
            "input_layernorm.weight": norm(at + "attn_norm", HIDDEN),
            "post_attention_layernorm.weight": norm(at + "post_attention_norm", HIDDEN),
            "mlp.gate_proj.weight": matrix(at + "ffn_gate", 384, HIDDEN),
            "mlp.up_proj.weight": matrix(at + "ffn_up", 384, HIDDEN),
            "mlp.down_proj.weight": matrix(at + "ffn_down", HIDDEN, 384, size=0.5),
        }
        if layer == 3:
            for name, rows in {"q": 512, "k": 128, "v": 128}.items():
                own[f"self_attn.{name}_proj.weight"] = matrix(f"{at}attn_{name}", rows, HIDDEN)
            own["self_attn.o_proj.weight"] = matrix(at + "attn_output", HIDDEN, 256, size=3)
            own |= {f"self_attn.{name}_norm.weight": norm(f"{at}attn_{name}_norm", 64) for name in "qk"}
        else:
            small = {
                "ssm_alpha.weight": draw.floats(-0.1, 0.1, 6, HIDDEN),
                "ssm_beta.weight": draw.floats(-0.1, 0.1, 6, HIDDEN),
                "ssm_conv1d.weight": draw.floats(-0.8, 0.8, 256 + values, 4),
                "ssm_dt.bias": draw.floats(-2, 0, 6),
                "ssm_a": draw.floats(-0.6, -0.02, 6),
            }
            floats |= {at + name: tensor for name, tensor in small.items()}
            out = matrix(at + "ssm_out", HIDDEN, values, size=0.3)
            net = {
                "in_proj_qkv.weight": grouped(matrix(at + "attn_qkv", 256 + values, HIDDEN), 256),
                "in_proj_z.weight": grouped(matrix(at + "attn_gate", values, HIDDEN)),
                "in_proj_a.weight": grouped(small["ssm_alpha.weight"]),
                "in_proj_b.weight": grouped(small["ssm_beta.weight"]),
                "conv1d.weight": grouped(small["ssm_conv1d.weight"], 256)[:, None],
                "dt_bias": grouped(small["ssm_dt.bias"]),
                "A_log": np.log(-grouped(small["ssm_a"])),
                "norm.weight": norm(at + "ssm_norm", 64) + 1,
                "out_proj.weight": out if rotated else grouped(out.T).T,  # a rotated one keeps its order
            }
            own |= {f"linear_attn.{name}": tensor for name, tensor in net.items()}
        real |= {f"model.layers.{layer}.{name}": tensor for name, tensor in own.items()}

    keys = _keys(4 + draft, 384) | {"rope.dimension_count": 16, "rope.dimension_sections": [3, 3, 2, 0]}
    keys |= {"ssm.conv_kernel": 4, "ssm.state_size": 64, "ssm.group_count": 2, "ssm.time_step_rank": 6}
    keys |= {"ssm.inner_size": values, "attention.recurrent_layers": [True] * 3 + [False] * (1 + draft)}
    rotation = {
        "version": 2 if tied else 1,
        "tied_output": tied,
        "block_size": 128,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "sign_widths": list(signs),
        "sign_values": np.concatenate(list(signs.values())).tolist(),
        "weight_names": [name for name in low_bit if name != "token_embd.weight"],
        "inverse_weight_names": ["token_embd.weight"],
        "gdn_v_grouped": True,
    }
    if draft:
        keys["nextn_predict_layers"] = 1
        floats |= {n.replace("blk.3", "blk.4"): t for n, t in (low_bit | floats).items() if "blk.3" in n}
        floats |= {f"blk.4.nextn.{name}norm.weight": np.ones(HIDDEN, np.float32) for name in "eh"}
        floats["blk.4.nextn.eh_proj.weight"] = np.ones((HIDDEN, 2 * HIDDEN), np.float32)
    keys = {f"qwen35.{key}": value for key, value in keys.items()}
    keys |= {f"prism.hadamard.{key}": value for key, value in rotation.items() if rotated}

    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25}
    config = _sizes(4, inner=384) | {"model_type": "qwen3_5_text", "tie_word_embeddings": tied}
    config |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4}
    config |= {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
    config["rope_parameters"] = rope | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
    return Built(write_gguf(folder, "qwen35", keys, low_bit, floats, encoding), config, real)


def maple(folder, encoding, **changed_keys):
    """A layer with a window and one without, and limits low enough to matter."""
    draw, low_bit = Draw(256), {}
    floats = {name: draw.floats(-0.2, 0.2, VOCABULARY, HIDDEN) for name in ("token_embd", "output")}
    floats["output_norm"] = draw.gain(HIDDEN)
    for at in ("blk.0.", "blk.1."):
        norms = {"attn": HIDDEN, "ffn": HIDDEN, "attn_q": 64, "attn_k": 64}
        floats |= {f"{at}{name}_norm": draw.gain(size) for name, size in norms.items()}
        floats[at + "ffn_gate_inp"] = draw.floats(-0.4, 0.4, 6, HIDDEN)
        rows = {"q": 256, "k": 128, "v": 128, "output": HIDDEN}
        low_bit |= {f"{at}attn_{name}": draw.matrix(count, HIDDEN) for name, count in rows.items()}
        low_bit |= {f"{at}ffn_{name}_exps": draw.matrix(6, 256, 256) for name in ("gate", "up", "down")}
    keys = _keys(2, 1024) | {"expert_count": 6, "expert_used_count": 3, "expert_feed_forward_length": 256}
    keys |= {"attention.sliding_window": 12, "attention.sliding_window_pattern": [True, False]}
    keys |= {"rope.dimension_count": 32, "swiglu_clamp_exp": [0.75, 1.0]} | changed_keys
    low_bit, floats = ({f"{name}.weight": t for name, t in each.items()} for each in (low_bit, floats))
    keys = {f"maple.{key}": value for key, value in keys.items()}
    return Built(write_gguf(folder, "maple", keys, low_bit, floats, encoding))


def _keys(layers, inner):
    return {
        "block_count": layers,
        "context_length": CONTEXT,
        "embedding_length": HIDDEN,
        "feed_forward_length": inner,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 64,
        "attention.value_length": 64,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e4,
    }


def write_gguf(folder, architecture, keys, low_bit, floats, encoding):
    """Without an encoding, everything is F32."""
    write_tokenizer(folder, VOCABULARY)
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    for key, value in keys.items():
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)
    vocabulary.write_vocabulary(writer, vocabulary.read_vocabulary(folder, VOCABULARY))
    for name, values in (floats if encoding else floats | low_bit).items():
        writer.add_tensor(name, values)
    for name, values in low_bit.items() if encoding else ():
        rows, kind = values.reshape(-1, values.shape[-1]), ENCODINGS[encoding]
        scales = np.float16(np.abs(rows).reshape(len(rows), -1, kind.block_weights).max(axis=2))
        packed = kind.pack(np.int8(np.sign(rows)), scales).view(np.int8)  # whose shape gguf takes on trust
        writer.add_tensor(name, packed, values.shape, kind.type_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "model.gguf"
