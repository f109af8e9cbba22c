"""Write a trained checkpoint as a transformers model folder with packed ternary weights."""

from __future__ import annotations

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor
from transformers.integrations.bitnet import pack_weights

import settings
from network import ternarize
from settings import BOS, END_OF_TEXT, IM_END, PAD

PARENTS = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj", "o_proj"), "self_attn."),
    **dict.fromkeys(("gate_proj", "up_proj", "down_proj"), "mlp."),
}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def checkpoint_tensors(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Quantise, pack and rename the latent weights."""
    tensors = {"model.embed_tokens.weight": weights["tables.embed_tokens"].bfloat16()}
    for layer in range(settings.LAYERS):
        for key, stacked in weights.items():
            group, _, name = key.partition(".")
            prefix = f"model.layers.{layer}.{PARENTS.get(name, '')}{name}"
            if group == "gains":
                tensors[f"{prefix}.weight"] = stacked[layer].bfloat16()
            elif group == "matrices":
                ternary, scale = ternarize(stacked[layer])
                tensors[f"{prefix}.weight"] = pack_weights(ternary.to(torch.int8))
                tensors[f"{prefix}.weight_scale"] = scale.reshape(1).bfloat16()
    tensors["model.norm.weight"] = weights["norm"].bfloat16()
    tensors["lm_head.weight"] = weights["tables.lm_head"].bfloat16()
    return tensors


def model_config(tokenizer: Tokenizer) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "attention_bias": False,
        "bos_token_id": tokenizer.token_to_id(BOS),
        "eos_token_id": tokenizer.token_to_id(IM_END),
        "head_dim": settings.HEAD_DIM,
        "hidden_act": "silu",
        "hidden_size": settings.HIDDEN,
        "intermediate_size": settings.INTERMEDIATE,
        "max_position_embeddings": settings.CONTEXT,
        "mlp_bias": False,
        "model_type": "llama",
        "num_attention_heads": settings.HEADS,
        "num_hidden_layers": settings.LAYERS,
        "num_key_value_heads": settings.KV_HEADS,
        "quantization_config": {"quant_method": "bitnet"},
        "rms_norm_eps": settings.NORM_EPSILON,
        "rope_scaling": None,
        "rope_theta": settings.ROPE_THETA,
        "tie_word_embeddings": False,
        "torch_dtype": "bfloat16",
        "use_cache": True,
        "vocab_size": settings.EMBEDDING_ROWS,
    }


def export(checkpoint: Path, tokenizer_file: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    save_file(checkpoint_tensors(torch.load(checkpoint)), folder / "model.safetensors", {"format": "pt"})
    shutil.copyfile(tokenizer_file, folder / "tokenizer.json")
    write_json(folder / "config.json", model_config(tokenizer))
    generation = {
        "bos_token_id": tokenizer.token_to_id(BOS),
        "eos_token_id": [tokenizer.token_to_id(token) for token in (END_OF_TEXT, IM_END)],
        "pad_token_id": tokenizer.token_to_id(PAD),
        "do_sample": False,
    }
    write_json(folder / "generation_config.json", generation)
    flags = ("content", "lstrip", "normalized", "rstrip", "single_word", "special")
    tokenizer_config = {
        "added_tokens_decoder": {
            str(index): {flag: getattr(token, flag) for flag in flags}
            for index, token in sorted(tokenizer.get_added_tokens_decoder().items())
        },
        "bos_token": BOS,
        "chat_template": settings.CHAT_TEMPLATE,
        "clean_up_tokenization_spaces": False,
        "eos_token": IM_END,
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": settings.CONTEXT,
        "pad_token": PAD,
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    write_json(folder / "tokenizer_config.json", tokenizer_config)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="checkpoint from train.py")
    parser.add_argument("tokenizer", type=Path, help="tokenizer.json from vocabulary.py")
    parser.add_argument("folder", type=Path, help="the model folder to write")
    args = parser.parse_args()
    export(args.checkpoint, args.tokenizer, args.folder)
