"""The context and the conversations that a model gets when the user sets none."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from planned import planned
from tritforge.errors import EngineError
from tritforge.formats.ggml_types import F16, I2_S, PTQ1_0, Q1_0, TQ2_0
from tritforge.formats.gguf_header import Header, TensorInfo
from tritforge.host.paths import ROOT
from tritforge.host.progress import Reporter
from tritforge.host.threads import Threads
from tritforge.runtime import sizing
from tritforge.runtime.cache_types import cache_in
from tritforge.runtime.command_line import server_command
from tritforge.runtime.encoder import ENCODER_BUFFERS, Encoder
from tritforge.runtime.footprint import BUFFERS, cache_of, weight_bytes
from tritforge.runtime.planning import plan_file
from tritforge.runtime.run import RunOptions
from tritforge.runtime.sizing import Job, Sizes, run_sizes, sizes_for
from tritforge.shapes.settings import ModelSettings

THINKS, PLAIN = ModelSettings(thinks=True), ModelSettings()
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


def served(model, settings=THINKS, **given):
    return sizes_for(model, settings, Job(), served=True, **given)


def asked(model, input_bytes, settings=PLAIN, **given):
    job = Job(input_bytes=input_bytes, answers_once=True)
    return sizes_for(model, settings, job, conversations=1, **given)


@pytest.mark.parametrize("model", [FALCON, FLOAT_QWEN, BITCPM, BONSAI, MAPLE, BONSAI_2_27B])
def test_every_model_holds_an_agents_conversation_and_more_with_memory_to_spare(free, model):
    free(22)
    assert min(run_sizes(model, PLAIN).context, served(model, PLAIN).context) >= 32768
    free(256)
    assert (run_sizes(model, PLAIN), served(model, PLAIN)) == (Sizes(65536, 1, 2), Sizes(65536, 4, 4))
    short = with_keys(model, {f"{model.architecture}.context_length": 1000})
    assert (run_sizes(short, PLAIN), served(short)) == (Sizes(1000, 1, 2), Sizes(1000, 4, 4))


def test_no_shipped_shape_file_holds_a_model_back():
    for file in (ROOT / "model_shapes").glob("*.yaml"):
        assert not re.search(r"(?m)^ *context:", file.read_text("utf-8")), file


def test_a_shape_files_context_is_a_conversations_and_a_longer_input_still_fits(free):
    free(64)
    own = ModelSettings(context=5000)
    assert run_sizes(BONSAI, own).context == served(BONSAI, own).context == 5000
    assert asked(BONSAI, 50_000, own).context >= 55_000


def test_a_question_gets_room_for_its_input_and_its_answer(free):
    free(22)
    assert asked(FALCON, 10, answer_tokens=128).context < 8192
    assert asked(FALCON, 150_000, answer_tokens=50_000).context > 200_000
    assert asked(FALCON, 16_000_000) == Sizes(262144, 1, 2)
    assert sizes_for(FALCON, PLAIN, Job(input_bytes=100_000), conversations=1).context > 132_768
    free(8)
    assert not asked(BONSAI, 100_000).cramped and asked(BONSAI, 400_000).cramped
    assert 50_000 < asked(BONSAI, 400_000, cache_type="f16").context < 8e9 / cache_of(BONSAI).token_bytes


def test_lines_give_up_context_before_they_give_up_being_answered_together(free):
    free(12)
    lines = sizes_for(BONSAI, PLAIN, Job(each_line=True))
    assert (lines.conversations, served(BONSAI, PLAIN).conversations) == (4, 1)
    assert 8192 <= lines.context < 32768 and not lines.cramped


@pytest.mark.parametrize("gigabytes", [7.5, 8, 8.59, 10, 12, 16, 24, 32])
@pytest.mark.parametrize("conversations", [None, 1])
def test_the_27b_fits_and_gives_up_conversations_before_context(free, gigabytes, conversations):
    free(gigabytes)
    sizes = served(BONSAI_2_27B, conversations=conversations)
    cache = cache_in("q8_0" if sizes.has_8_bits else None, BONSAI_2_27B)
    each = cache.nbytes(sizes.context) + sizes.checkpoints * cache.checkpoint_bytes
    assert weight_bytes(BONSAI_2_27B) + BUFFERS + sizes.conversations * each < gigabytes * 1e9
    assert sizes.conversations == 1 or sizes.context >= 32768
    assert sizes.cramped == (sizes.context < 32768)
    assert run_sizes(BONSAI_2_27B, THINKS).context >= (16384 if gigabytes > 8.5 else 4096)


def test_what_the_user_sets_stands_whatever_the_memory(free):
    free(1)
    assert run_sizes(BONSAI_2_27B, THINKS) == Sizes(4096, 1, 2, cramped=True)
    assert asked(BONSAI_2_27B, 10, context=0).context == 262144
    assert served(BONSAI_2_27B, context=50000, conversations=7) == Sizes(50000, 7, 2, overflows=True)
    free(16)
    assert not served(BONSAI_2_27B, context=50000).overflows
    assert served(BONSAI_2_27B, context=2048).conversations > served(BONSAI_2_27B).conversations
    assert served(BONSAI_2_27B, conversations=8).context < 16384


class Notes(Reporter):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


def cache_plan(model, **options):
    """The context, the type that llama.cpp is given, and whether a note tells of 8 bits."""
    said = Notes()
    run = plan_file(model, PLAIN, RunOptions(**options), Threads(1, 1), said)
    words = server_command(Path(), replace(run, extra=()))
    types = {words[at + 1] for at, word in enumerate(words) if word in ("-ctk", "-ctv")}
    return run.context, "".join(types), any("8 bits" in note for note in said.notes)


def test_the_cache_takes_8_bits_only_where_the_context_would_not_fit(free):
    free(6)
    assert cache_plan(BONSAI) == (32768, "", False)
    assert cache_plan(BONSAI, cache_type="q8_0") == (32768, "q8_0", False)
    assert cache_plan(BONSAI, context=60000) == (60000, "q8_0", True)
    assert cache_plan(BONSAI, context=200000) == (200000, "", False)  # which 8 bits would not save
    free(3.5)
    assert cache_plan(BONSAI) == (32768, "q8_0", True)
    assert cache_plan(BONSAI, cache_type="f16") == (19456, "f16", False)
    assert cache_plan(BONSAI, gpu=True) == (32768, "", False)
    free(3.5 + 3.4 - 0.24)
    assert cache_plan(FLOAT_QWEN) == (19456, "", False)


@pytest.mark.parametrize(
    ("flags", "context"),
    [("-ctk q8_0 -ctv q8_0", 32768), ("--cache_type_k q8_0", 19456), ("-ctv f16", 19456), ("-fa off", 19456)],
)
def test_llama_cpps_own_settings_of_the_cache_stand(free, flags, context):
    free(3.5)
    assert cache_plan(BONSAI, extra=flags.split()) == (context, "", False)


def test_heads_that_are_not_whole_blocks_keep_f16(free):
    free(3)
    model = header("llama", I2_S, 0.9, 26, 16, 100)
    assert cache_plan(model)[1:] == ("", False)
    with pytest.raises(EngineError, match="not a multiple of 32"):
        cache_plan(model, cache_type="q8_0")


def test_workers_and_gpus_hold_one_agents_tokens_in_all(free):
    free(1)
    assert served(BONSAI_2_27B, elsewhere=True) == Sizes(32768, 1, 2)
    assert served(BONSAI_2_27B, context=4096, elsewhere=True) == Sizes(4096, 4, 2)


def test_a_text_that_is_embedded_in_one_batch_is_bounded(free):
    free(64)
    mean, last = (with_keys(FALCON, {"llama.pooling_type": kind}) for kind in (1, 3))
    assert (served(mean, PLAIN).context, served(last, PLAIN).context) == (4096, 65536)


@pytest.mark.parametrize(
    ("thinks", "asked", "tokens"), [(True, None, "-1"), (True, 0, "0"), (False, None, "4096")]
)
def test_only_the_context_ends_the_answer_of_a_model_that_thinks(thinks, asked, tokens):
    run = planned(settings=ModelSettings(thinks=thinks), max_tokens=asked, usual_max_tokens=4096)
    command = server_command(Path(), run)
    assert command[command.index("-n") + 1] == tokens


def test_the_context_leaves_room_for_an_encoder_once_it_is_here(free, tmp_path):
    encoder = Encoder(tmp_path / "mmproj.gguf", nbytes=600_000_000)

    def context(gigabytes, encoder=None):
        free(gigabytes)
        return plan_file(BONSAI_2_27B, THINKS, RunOptions(), Threads(1, 1), encoder=encoder).context

    assert context(8.6, encoder) == context(8.6)
    encoder.path.touch()
    assert context(8.6, encoder) == context(8.6 - (encoder.nbytes + ENCODER_BUFFERS) / 1e9) < context(8.6)
