"""The context and the conversations that a model gets when the user sets none."""

from dataclasses import replace
from pathlib import Path

import pytest

from planned import planned
from tritforge.formats.ggml_types import F16, I2_S, PTQ1_0, Q1_0, TQ2_0
from tritforge.formats.gguf_header import Header, TensorInfo
from tritforge.runtime import sizing
from tritforge.runtime.command_line import server_command
from tritforge.runtime.footprint import BUFFERS, cache_of, weight_bytes
from tritforge.runtime.sizing import Sizes, run_sizes, server_sizes
from tritforge.shapes.settings import ModelSettings

THINKS, LONG = ModelSettings(context=32768, thinks=True), ModelSettings(context=8192)
ROTATED = {"prism.hadamard.version": 1}


def header(architecture, type_id, gigabytes, layers, kv_heads, head_size, own=None, more=None):
    keys = {"block_count": layers, "context_length": 262144, "embedding_length": 2048}
    keys |= {"attention.head_count": 16, "attention.head_count_kv": kv_heads}
    keys |= {"attention.key_length": head_size, "attention.value_length": head_size} | (own or {})
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
    tensor = TensorInfo(Path(), "blk.0.ffn_up.weight", (256, 256), type_id, 0, int(gigabytes * 1e9), "")
    return Header(
        Path("m.gguf"), metadata | {"general.architecture": architecture} | (more or {}), {}, (tensor,)
    )


def delta_nets(value_heads):
    return {
        "ssm.inner_size": value_heads * 128,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.conv_kernel": 4,
    }


def with_keys(model, keys):
    return replace(model, metadata=model.metadata | keys)


FIRST_27B = header("qwen35", PTQ1_0, 5.94, 64, 4, 256, delta_nets(48) | {"embedding_length": 5120})
BONSAI_2_27B = with_keys(FIRST_27B, ROTATED)
BONSAI = header("qwen3", Q1_0, 0.24, 28, 8, 128)
MAPLE = header("maple", TQ2_0, 5.9, 24, 4, 128)
BITCPM = header("llama", TQ2_0, 0.6, 28, 2, 128)
FLOAT_QWEN = header("qwen3", F16, 3.4, 28, 8, 128)
FALCON = header("llama", I2_S, 0.6, 24, 2, 128)


@pytest.fixture
def free(monkeypatch):
    return lambda gigabytes: monkeypatch.setattr(sizing, "available_memory", lambda: int(gigabytes * 1e9))


def test_the_27b_keeps_every_fourth_layers_keys_and_a_state_for_the_others():
    with_draft = with_keys(FIRST_27B, {"qwen35.block_count": 65, "qwen35.nextn_predict_layers": 1})
    for model in (FIRST_27B, with_draft):
        assert cache_of(model).nbytes(1024) / 2**20 == 64 + 149.625
    assert weight_bytes(FIRST_27B) == int(5.94e9 * 29 / 28)


def test_with_memory_to_spare_an_answer_fits_twice(free):
    free(64)
    assert run_sizes(BONSAI_2_27B, THINKS).context == run_sizes(MAPLE, THINKS).context == 32768
    assert server_sizes(BONSAI_2_27B, THINKS) == Sizes(32768, 4, 4)
    assert run_sizes(BONSAI, LONG).context == 8192
    assert run_sizes(with_keys(MAPLE, {"maple.context_length": 1000}), THINKS).context == 1000


@pytest.mark.parametrize("gigabytes", [7.5, 8, 8.59, 10, 12, 16, 24, 32])
@pytest.mark.parametrize("conversations", [None, 1])
def test_the_27b_fits_and_gives_up_conversations_before_context(free, gigabytes, conversations):
    free(gigabytes)
    sizes, cache = server_sizes(BONSAI_2_27B, THINKS, None, conversations), cache_of(BONSAI_2_27B)
    each = cache.nbytes(sizes.context) + sizes.checkpoints * cache.checkpoint_bytes
    assert weight_bytes(BONSAI_2_27B) + BUFFERS + sizes.conversations * each < gigabytes * 1e9
    assert sizes.conversations == 1 or sizes.context == 32768
    assert sizes.cramped == (sizes.context < 32768)
    assert run_sizes(BONSAI_2_27B, THINKS).context >= (16384 if gigabytes > 8.5 else 4096)


def test_what_the_user_sets_stands_whatever_the_memory(free):
    free(1)
    assert run_sizes(BONSAI_2_27B, THINKS) == Sizes(2048, 1, 2, cramped=True)
    assert run_sizes(BONSAI_2_27B, THINKS, 0).context == 262144
    assert server_sizes(BONSAI_2_27B, THINKS, 50000, 7) == Sizes(50000, 7, 2)
    assert server_sizes(BONSAI_2_27B, THINKS, on_workers=True) == Sizes(32768, 1, 2)
    free(16)
    assert (
        server_sizes(BONSAI_2_27B, THINKS, 2048).conversations
        > server_sizes(BONSAI_2_27B, THINKS).conversations
    )
    assert server_sizes(BONSAI_2_27B, THINKS, None, 8).context < 16384


@pytest.mark.parametrize("model", [FALCON, FLOAT_QWEN, BITCPM])
@pytest.mark.parametrize("gigabytes", [0.1, 64])
def test_other_models_keep_their_sizes(free, model, gigabytes):
    free(gigabytes)
    assert (run_sizes(model, ModelSettings()).context, server_sizes(model, ModelSettings())) == (
        2048,
        Sizes(2048, 4),
    )


@pytest.mark.parametrize(
    ("thinks", "asked", "tokens"), [(True, None, "-1"), (True, 0, "0"), (False, None, "4096")]
)
def test_only_the_context_ends_the_answer_of_a_model_that_thinks(thinks, asked, tokens):
    run = planned(settings=ModelSettings(thinks=thinks), max_tokens=asked, usual_max_tokens=4096)
    command = server_command(Path(), run)
    assert command[command.index("-n") + 1] == tokens
