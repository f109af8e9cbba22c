"""A seeded tiny model that sees: Bonsai 2, with an encoder and a chat template as Qwen3.5 has them."""

import base64
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from dressed import MARKERS, qwen35_template
from family_models import HIDDEN, VOCABULARY, bonsai2
from gguf_samples import metadata, republish, write_gguf

PATCH = 16  # pixels; a token is two patches by two
VISION_TOKENS = ("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
_ADDED = (*MARKERS, *VISION_TOKENS)
ID_OF = {text: VOCABULARY - 3 - len(_ADDED) + at for at, text in enumerate(_ADDED)}


@dataclass(frozen=True)
class EncoderShape:
    """As in the real one, a head has 72 values, and `inner` is no multiple of Q8_0's block."""

    layers: int = 2
    width: int = 288
    heads: int = 4
    inner: int = 304
    side: int = 8  # of the learned positions' grid
    output: int = HIDDEN


SMALL = EncoderShape()


@dataclass
class Seeing:
    model: Path
    encoder: Path
    config: dict  # for transformers, and so are
    weights: dict  # the real weights


def seeing_model(folder, *, rotated=True, encoder_type="Q8_0"):
    text = bonsai2(folder, "q2_0", rotated=rotated)
    values = metadata(text.source)
    tokens, types = values["tokenizer.ggml.tokens"], values["tokenizer.ggml.token_type"]
    for spelling, at in ID_OF.items():
        tokens[at] = spelling
        types[at] = int(gguf.TokenType.USER_DEFINED if spelling in MARKERS else gguf.TokenType.CONTROL)
    changes = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
    changes["tokenizer.ggml.merges"] = values["tokenizer.ggml.merges"][: -len(_ADDED)]  # which made those
    changes |= {"tokenizer.chat_template": qwen35_template(), "qwen35.context_length": 8192}
    model = republish(text.source, folder / "model-Q2_0.gguf", changes=changes)
    text.source.unlink()

    encoder = folder / f"model-mmproj-{encoder_type}.gguf"
    weights = {f"model.visual.{name}": each for name, each in write_encoder(encoder, encoder_type).items()}
    weights |= {name.replace("model.", "model.language_model."): each for name, each in text.weights.items()}
    vision = {"depth": SMALL.layers, "hidden_size": SMALL.width, "num_heads": SMALL.heads}
    vision |= {"intermediate_size": SMALL.inner, "num_position_embeddings": SMALL.side**2}
    vision |= {"out_hidden_size": SMALL.output, "patch_size": PATCH}
    config = {"model_type": "qwen3_5", "text_config": text.config, "vision_config": vision}
    config |= {f"{name}_token_id": ID_OF[f"<|{name}|>"] for name in ("vision_start", "vision_end")}
    config |= {f"{name}_token_id": ID_OF[f"<|{name}_pad|>"] for name in ("image", "video")}
    return Seeing(model, encoder, config, weights)


def write_encoder(path, kind="Q8_0", shape=SMALL, seed=0):
    """Returns the weights under transformers' names. They are the same in Q8_0, F16 and BF16."""
    rng, tensors, real = np.random.RandomState(seed), {}, {}
    width, merged = shape.width, 4 * shape.width

    def store(name, values, type_name="F32"):
        type_id = gguf.GGMLQuantizationType[type_name]
        tensors[name] = (values.shape, type_id, gguf.quantize(values, type_id).tobytes())

    def floats(name, theirs, low, high, *size):
        real[theirs] = np.float32(rng.uniform(low, high, size))
        store(name, real[theirs])

    def norm(name, theirs):
        floats(f"{name}.weight", f"{theirs}.weight", 0.5, 1.5, width)
        floats(f"{name}.bias", f"{theirs}.bias", -0.2, 0.2, width)

    def exact(rows, columns, size):
        """Whole numbers up to 127 times a power of two, which differs from block to block."""
        blocks = -(-columns // 32)
        codes = rng.randint(-127, 128, (rows, blocks, 32), np.int8)
        codes[:, :, 0] = np.where(codes[:, :, 0] < 0, -127, 127)
        powers = round(np.log2(size / 73 / columns**0.5)) + rng.randint(-1, 2, (rows, blocks, 1))
        return (codes * np.float32(2.0**powers)).reshape(rows, -1)[:, :columns]

    def linear(name, theirs, rows, columns, size=1.0):
        real[f"{theirs}.weight"] = values = exact(rows, columns, size)
        store(f"{name}.weight", values, "F16" if kind == "Q8_0" and columns % 32 else kind)
        floats(f"{name}.bias", f"{theirs}.bias", -0.2, 0.2, rows)

    frames = exact(width, 3 * 2 * PATCH**2, 1.0).reshape(width, 3, 2, PATCH, PATCH)
    real["patch_embed.proj.weight"] = frames
    store("v.patch_embd.weight", frames[:, :, 0])
    store("v.patch_embd.weight.1", frames[:, :, 1])
    floats("v.patch_embd.bias", "patch_embed.proj.bias", -0.2, 0.2, width)
    floats("v.position_embd.weight", "pos_embed.weight", -1, 1, shape.side**2, width)
    for layer in range(shape.layers):
        ours, theirs = f"v.blk.{layer}.", f"blocks.{layer}."
        norm(ours + "ln1", theirs + "norm1")
        linear(ours + "attn_qkv", theirs + "attn.qkv", 3 * width, width)
        linear(ours + "attn_out", theirs + "attn.proj", width, width)
        norm(ours + "ln2", theirs + "norm2")
        linear(ours + "ffn_up", theirs + "mlp.linear_fc1", shape.inner, width)
        linear(ours + "ffn_down", theirs + "mlp.linear_fc2", width, shape.inner, 0.5)
    norm("v.post_ln", "merger.norm")
    linear("mm.0", "merger.linear_fc1", merged, merged)
    linear("mm.2", "merger.linear_fc2", shape.output, merged, 6.0)  # as large as the embeddings of text

    vision = {"image_size": shape.side * PATCH, "patch_size": PATCH, "spatial_merge_size": 2}
    vision |= {"embedding_length": width, "feed_forward_length": shape.inner, "projection_dim": shape.output}
    vision |= {"block_count": shape.layers, "is_deepstack_layers": [False] * shape.layers}
    vision |= {"attention.head_count": shape.heads, "attention.layer_norm_epsilon": 1e-6}
    vision |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    keys = {"general.type": "mmproj", "clip.has_vision_encoder": True, "clip.use_gelu": True}
    keys |= {"clip.projector_type": "qwen3vl_merger"} | {f"clip.vision.{k}": v for k, v in vision.items()}
    write_gguf(path, "clip", keys, tensors)
    return real


def picture(width, height, seed=0):
    """Rows of RGB bytes: noise on squares of colour, so that no two patches are alike."""
    rng = np.random.RandomState(seed)
    squares = rng.randint(0, 192, (height // 8 + 1, width // 8 + 1, 3)).repeat(8, 0).repeat(8, 1)
    return np.uint8(squares[:height, :width] + rng.randint(0, 64, (height, width, 3)))


def png(pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = pixels.shape
    head = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels), 1)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + head) + chunk(b"IDAT" + rows) + chunk(b"IEND")


def image_part(pixels):
    url = "data:image/png;base64," + base64.b64encode(png(pixels)).decode()
    return {"type": "image_url", "image_url": {"url": url}}
