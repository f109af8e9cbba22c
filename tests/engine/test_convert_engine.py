"""Files in the published form give the engine's logits for our own conversion of the same weights."""

from dataclasses import replace

import numpy as np
import pytest

from gguf_samples import republish
from tiny_models import TINY, build
from tritforge.convert.conversion import convert_file
from tritforge.verify.engine import engine_logits


@pytest.fixture
def logits(engine_bin, tmp_path):
    return lambda path: engine_logits(path, list(range(40, 56)), engine_bin, threads=1, log=tmp_path / "log")


@pytest.mark.parametrize(
    ("architecture", "tied", "vocabulary", "activation"),
    [
        ("bitnet", True, 512, "silu"),
        ("bitnet-25", False, 512, "relu2"),
        ("bitnet-b1.58", True, 512, "relu2"),
        ("bitnet-b1.58", True, 32002, "silu"),  # 1bitLLM, as bitnet.cpp now labels it
    ],
)
def test_each_published_name_has_its_activation(tmp_path, logits, architecture, tied, vocabulary, activation):
    shape = {"architecture": "bitnet", "tied": tied, "dimensions": replace(TINY, vocab_size=vocabulary)}
    ours = {}
    for name in ("silu", "relu2"):
        folder = build(tmp_path / name, config={"hidden_act": name}, **shape).folder
        ours[name] = convert_file(folder, folder / "ours.gguf", quant="i2_s", embd_type="f16").path
    published = logits(republish(ours["relu2"], tmp_path / "published.gguf", architecture=architecture))
    assert [name for name, path in ours.items() if np.array_equal(logits(path), published)] == [activation]
