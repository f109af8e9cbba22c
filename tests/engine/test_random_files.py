"""Speeds measured on random weights mean something only while the activations stay ordinary numbers."""

import pytest

from random_ggufs import FAMILIES, random_gguf
from tritforge.verify.engine import engine_logits


@pytest.mark.parametrize("family", [name for name, each in FAMILIES.items() if not each.architecture.embeds])
def test_logits_are_of_an_ordinary_size(engine_bin, tmp_path, family):
    path = random_gguf(tmp_path / "model.gguf", family)
    logits = engine_logits(path, list(range(16)), engine_bin, threads=1, log=tmp_path / "log")
    assert logits.std() == pytest.approx(1, abs=0.2) and logits.max() < 6
