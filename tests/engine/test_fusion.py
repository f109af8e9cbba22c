"""Fusing a layer's steps, batching tokens and adding threads change no bit of the logits."""

from functools import partial

import numpy as np
import pytest

import tiny_models
from engine_tools import PROMPT, call
from random_ggufs import random_gguf
from tritforge.convert.conversion import convert_file

UNFUSED = {"GGML_CPU_DISABLE_FUSION": "1"}
IDS = PROMPT * 6  # more than one chunk of attention


def _converted(folder, **options):
    convert_file(tiny_models.build(folder / "model", **options).folder, folder / "a.gguf", quant="i2_s")
    return folder / "a.gguf"


def _random(folder, family):
    return random_gguf(folder / "a.gguf", family)


MODELS = {
    "silu": _converted,
    "squared-relu-and-sub-norms": partial(_converted, architecture="bitnet-b1.58"),
    "ternary-bonsai": partial(_random, family="ternary-bonsai"),
    "bonsai": partial(_random, family="bonsai"),
    "bonsai-2": partial(_random, family="bonsai-2"),
}


@pytest.fixture(scope="module", params=MODELS)
def file(request, tmp_path_factory):
    return MODELS[request.param](tmp_path_factory.mktemp("fusion"))


@pytest.fixture
def logits(engine_bin, file, tmp_path):
    def run(ids, *, singly, threads=2, env=None):
        (tmp_path / "ids").write_text(" ".join(map(str, ids)), "utf-8")
        call(
            engine_bin / "tritforge-logits",
            file,
            tmp_path / "ids",
            tmp_path / "out",
            threads,
            singly,
            env=env,
        )
        return np.fromfile(tmp_path / "out", np.float32).reshape(len(ids), -1)

    return run


# Unfused, the delta net is llama.cpp's own. test_delta_net.py compares the two.
@pytest.mark.parametrize("file", [name for name in MODELS if name != "bonsai-2"], indirect=True)
def test_fusion_changes_nothing(logits):
    fused = logits(IDS, singly=4)
    assert fused.std() > 0
    np.testing.assert_array_equal(fused, logits(IDS, singly=4, env=UNFUSED))


def test_threads_change_nothing(logits):
    np.testing.assert_array_equal(logits(IDS, singly=4, threads=1), logits(IDS, singly=4, threads=3))


def test_a_draft_has_the_logits_of_single_tokens(logits):
    np.testing.assert_array_equal(logits(IDS[:64], singly=0), logits(IDS[:64], singly=64))
