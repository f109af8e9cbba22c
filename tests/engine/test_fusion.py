"""A layer's steps are fused, and neither that nor batches and threads change a bit of the logits."""

import re
from collections import Counter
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
    "bonsai-27b": partial(_random, family="bonsai-27b"),
    "maple": partial(_random, family="maple"),
}

NORM, PRODUCT = "RMS_NORM MUL", "MUL_MAT"
QKV, GATE_AND_UP = f"{NORM} {PRODUCT} {PRODUCT} {PRODUCT}", f"{PRODUCT} {PRODUCT} SWIGLU"
RESIDUAL, ROPES, CACHES = f"{PRODUCT} ADD", "ROPE ROPE", "SET_ROWS SET_ROWS"
# How often each is expected. In the last layer, the tokens whose logits are wanted are picked out between
# attention and its residual. Qwen3 has a norm for Q and one for K, which parts their RoPEs.
_QWEN3 = {QKV: 2, CACHES: 2, f"{NORM} {GATE_AND_UP}": 2, RESIDUAL: 3, NORM: 5}
FUSIONS = {
    "silu": {QKV: 2, ROPES: 2, CACHES: 2, f"{NORM} {GATE_AND_UP}": 2, RESIDUAL: 3, NORM: 1},
    "squared-relu-and-sub-norms": {
        QKV: 2,
        ROPES: 2,
        CACHES: 2,
        f"{NORM} {PRODUCT} {PRODUCT} RELU SQR MUL": 2,
        f"{NORM} {RESIDUAL}": 3,
        f"{NORM} {PRODUCT}": 1,
        NORM: 1,
    },
    "ternary-bonsai": _QWEN3,
    "bonsai": _QWEN3,
    # Three delta nets and one attention. A rotation stands between each norm and its products.
    "bonsai-2": {
        NORM: 14,
        f"MUL {PRODUCT}": 17,  # the signs and the transform
        f"{PRODUCT} {PRODUCT}": 3,
        "GET_ROWS": 3,  # of a state, which then stays in the cache
        "CONCAT SSM_CONV SILU CPY": 3,
        "GATED_DELTA_NET CPY": 3,
        f"{PRODUCT} {PRODUCT} {PRODUCT}": 1,
        CACHES: 1,
        GATE_AND_UP: 4,
        RESIDUAL: 7,
    },
    # Its gates are low-bit, and so join the stack of a delta net's other two products. The gathering of the
    # convolution's state stands between that stack and its norm.
    "bonsai-27b": {
        " ".join(4 * [PRODUCT]): 3,
        "GET_ROWS": 3,
        "CONCAT SSM_CONV SILU CPY": 3,
        "GATED_DELTA_NET CPY": 3,
        QKV: 1,
        CACHES: 1,
        f"{NORM} {GATE_AND_UP}": 4,
        RESIDUAL: 7,
        NORM: 9,
    },
    "maple": {QKV: 4, CACHES: 4, RESIDUAL: 3, NORM: 13},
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


@pytest.mark.parametrize("tokens", [1, len(PROMPT)])
@pytest.mark.parametrize(("file", "expected"), FUSIONS.items(), ids=FUSIONS, indirect=["file"])
def test_each_fusion_happens(engine_bin, file, expected, tokens, tmp_path):
    (tmp_path / "ids").write_text(" ".join(map(str, PROMPT[:tokens])), "utf-8")
    paths = file, tmp_path / "ids", tmp_path / "out"
    log = call(engine_bin / "tritforge-logits", *paths, 2, 0, env={"TRITFORGE_TRACE_FUSION": "1"}).stderr
    assert Counter(re.findall(r"tritforge: fused (.*)", log)) == expected


# Unfused, the delta net is llama.cpp's own. test_delta_net.py compares the two.
@pytest.mark.parametrize("file", [name for name in MODELS if not name.startswith("bonsai-2")], indirect=True)
def test_fusion_changes_nothing(logits):
    fused = logits(IDS, singly=4)
    assert fused.std() > 0
    np.testing.assert_array_equal(fused, logits(IDS, singly=4, env=UNFUSED))


def test_threads_change_nothing(logits):
    np.testing.assert_array_equal(logits(IDS, singly=4, threads=1), logits(IDS, singly=4, threads=3))
