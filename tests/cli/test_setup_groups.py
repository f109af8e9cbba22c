"""Setting up models with a scale for each group, and embedding models."""

import pytest

from gguf_samples import Recorder, republish
from group_models import embedding_model, grouped
from tritforge import pipeline
from tritforge.errors import ModelError
from tritforge.kernels.workshop import Workshop
from tritforge.store.naming import resolve


def test_the_readme_s_command_converts_an_unpacked_checkpoint(module_user):
    user = module_user
    grouped(user.cwd / "bonsai", one_bit=True)
    said = user.setup("-md", "bonsai", "-q", "i2_s").stderr
    assert "so it is converted to q1_0" in said
    assert "Kernels: q1_0 on" in said
    assert "warning" not in said
    assert "ggml-model-q1_0.gguf: q1_0 kernels" in user.run("-m", "bonsai", "-p", "a", "-n", 1).stderr


def set_up(user, name):
    reporter, request = Recorder(), pipeline.ModelRequest(resolve(user.home, user.cwd / name, ()))
    return pipeline.set_up(user.home, request, pipeline.present_options(user.home), reporter), reporter


def test_each_layout_is_tuned_for_its_own_matrices(module_user, monkeypatch):
    user = module_user

    def edit(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"][1, 0] = 0

    searches = []
    monkeypatch.setattr(Workshop, "tune_quickly", lambda _, *asked: searches.append(asked[:2]) or [])
    grouped(user.cwd / "mixed", one_bit=True, edit=edit)
    assert set_up(user, "mixed")[0].layout == "q1_0"
    assert searches == [("q1_0", ((128, 256), (64, 256), (256, 128), (512, 256))), ("q2_0", ((256, 512),))]


def test_an_embedding_model_is_checked_and_tried(module_user):
    user = module_user
    embedding_model(user.cwd / "embedding", "qwen3")
    result, reporter = set_up(user, "embedding")
    assert reporter.warnings == []
    republish(result.selection.path, user.cwd / "deeper.gguf", changes={"qwen3.block_count": 2})
    with pytest.raises(ModelError, match="no text could be embedded"):
        set_up(user, "deeper.gguf")
