"""MiniCPM: Llama with constant factors on the embeddings, on what each block adds, and on the logits."""

from dataclasses import replace

from tritforge.architectures.base import Config
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.gguf_keys import Keys, read_keys
from tritforge.architectures.llama import Llama
from tritforge.formats.gguf_header import Header
from tritforge.formats.json_section import Section

_SCALE_EMB, _SCALE_DEPTH, _DIM_MODEL_BASE = 12.0, 1.4, 256.0


class MiniCPM(Llama):
    gguf_names = ("minicpm",)
    class_names = ("MiniCPMForCausalLM",)
    model_type = "minicpm"
    kin = "minicpm"
    tied_by_default = True

    def read_config(self, top: Section) -> Config:
        for key in ("sparse_config", "num_experts"):
            if top.unchecked(key):
                raise top.unsupported(key)
        scales = (top.positive(key) for key in ("scale_emb", "scale_depth", "dim_model_base"))
        return _scaled(super().read_config(top), *scales)

    def usual_config(self, sizes: Dimensions) -> Config:
        return _scaled(super().usual_config(sizes), _SCALE_EMB, _SCALE_DEPTH, _DIM_MODEL_BASE)

    def gguf_keys(self, config: Config) -> Keys:
        return super().gguf_keys(config) | {
            "embedding_scale": config.embedding_scale,
            "residual_scale": config.residual_scale,
            "logit_scale": config.logit_divisor,
        }

    def read_gguf(self, header: Header) -> Config:
        config, keys = super().read_gguf(header), read_keys(header)
        sizes = config.dimensions
        # llama.cpp's defaults, for files that are older than these keys.
        return replace(
            config,
            embedding_scale=keys.positive("embedding_scale", _SCALE_EMB),
            residual_scale=keys.positive("residual_scale", _SCALE_DEPTH / sizes.num_hidden_layers**0.5),
            logit_divisor=keys.positive("logit_scale", _DIM_MODEL_BASE / sizes.hidden_size),
        )


def _scaled(config: Config, scale_emb: float, scale_depth: float, dim_model_base: float) -> Config:
    return replace(
        config,
        embedding_scale=scale_emb,
        residual_scale=scale_depth / config.dimensions.num_hidden_layers**0.5,
        logit_divisor=config.dimensions.hidden_size / dim_model_base,
    )


MINICPM = MiniCPM()
ARCHITECTURES = (MINICPM,)
