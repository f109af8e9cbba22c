"""A token gets the same logits alone, in any batch and on any number of threads."""

from functools import partial

import gguf
import numpy as np
import pytest

import tiny_models
from adapters import build_adapter
from engine_tools import call
from gguf_samples import metadata, tensor_bytes, write_gguf
from random_ggufs import random_gguf
from tritforge.convert.adapter import convert_adapter
from tritforge.convert.conversion import convert_file
from tritforge.formats.gguf_header import read_header
from tritforge.host.progress import SILENT
from tritforge.kernels.layer_check import random_head

IDS = np.random.default_rng(0).integers(3, 250, 512 + 85)  # a full batch, and one of 85


def _random(family, folder, **options):
    return [random_gguf(folder / "a.gguf", family, **options)]


def _retyped(family, ending, type_name, folder):
    """Rows come in eights, since ggml would repack only such a head."""
    source = random_gguf(folder / "source.gguf", family, tied=False, vocab_size=512)
    stored, random = tensor_bytes(source), np.random.default_rng(0)
    tensors = {t.name: (t.shape, t.type_id, stored[t.name]) for t in read_header(source).tensors}
    chosen = [name for name in tensors if f".{name}".endswith(ending)]
    assert chosen
    for name in chosen:
        shape = tensors[name][0]
        (_, rows), _ = random_head(type_name, *shape, random)
        tensors[name] = shape, gguf.GGMLQuantizationType[type_name], rows.tobytes()
    keys = metadata(source)
    write_gguf(folder / "a.gguf", keys.pop("general.architecture"), keys, tensors)
    return [folder / "a.gguf"]


def _adapted(folder, **settings):
    base = tiny_models.build(folder / "base")
    header = read_header(convert_file(base.folder, folder / "a.gguf", quant="i2_s").path)
    convert_adapter(build_adapter(folder / "lora", base, **settings), header, folder / "lora.gguf", SILENT)
    return [header.path, "i2_s", folder / "lora.gguf"]


MODELS = {
    **{
        name: partial(_random, name)
        for name in ("bonsai", "bonsai-2", "bonsai-27b", "maple", "bitcpm", "trilm")
    },
    **{
        f"{name} head": partial(_retyped, "ternary-bonsai", ".output.weight", name)
        for name in ("F16", "Q8_0", "Q4_0", "Q4_K", "Q6_K", "Q5_0")  # the last is on ggml's own code
    },
    "F32 gates": partial(_retyped, "bonsai-2", (".ssm_alpha.weight", ".ssm_beta.weight"), "F32"),
    "LoRA": _adapted,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_token_has_the_same_logits_alone_and_in_a_batch(engine_bin, tmp_path, name):
    file, *options = MODELS[name](tmp_path)
    (tmp_path / "ids").write_text(" ".join(map(str, IDS)), "utf-8")

    def logits(*, singly, threads):
        paths = file, tmp_path / "ids", tmp_path / "out"
        call(engine_bin / "tritforge-logits", *paths, threads, singly, *options)
        return np.fromfile(tmp_path / "out", np.float32).reshape(len(IDS), -1)

    alone = logits(singly=len(IDS), threads=1)
    assert alone.std() > 0
    np.testing.assert_array_equal(logits(singly=0, threads=3), alone)
    np.testing.assert_array_equal(logits(singly=len(IDS) - 7, threads=1), alone)  # as a draft
