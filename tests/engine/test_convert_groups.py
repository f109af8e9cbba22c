"""Checkpoints and GGUF files with a scale for each group convert without loss, or not at all."""

import json
from dataclasses import replace

import gguf
import numpy as np
import pytest

from gguf_samples import Recorder, decoded, metadata, tensor_bytes, tensor_types, write_gguf
from group_models import SMALL, grouped, ordinary
from random_ggufs import random_gguf
from tiny_models import adjacent_pair_order, build
from tritforge.checkpoint import stored
from tritforge.convert.conversion import convert_file
from tritforge.convert.model import open_model
from tritforge.convert.preparing import Conversion, prepare
from tritforge.convert.recipe import answers_to
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.formats.groups import ENCODINGS

UP, TABLE = "model.layers.0.mlp.up_proj.weight", "model.embed_tokens.weight"
GGUF_UP, GGUF_TABLE = "blk.0.ffn_up.weight", "token_embd.weight"
NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 1)


@pytest.fixture(autouse=True)
def several_slabs(monkeypatch):
    monkeypatch.setattr(stored, "SLAB_WEIGHTS", 50_000)


def set_up(source, quant="i2_s", **options):
    reporter = Recorder()
    return prepare(source, Conversion(quant, **options), reporter)[2].path, reporter


def assert_exact(path, weights):
    actual, pairs = decoded(path), read_header(path).architecture != "qwen3"
    assert len(actual) == len(weights)
    for name, rows in weights.items():
        order = (
            adjacent_pair_order(len(rows), 64) if pairs and ("q_proj" in name or "k_proj" in name) else ...
        )
        assert np.array_equal(actual[NAMES.get_name(name, [".weight"])], rows[order]), name


def matrix_types(path):
    return {kind for name, kind in tensor_types(path).items() if "norm" not in name}


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ({"group": 128}, "q2_0"),
        ({"group": 128, "one_bit": True, "tied": False}, "q1_0"),
        ({"group": 256, "family": "llama"}, "tq2_0"),
        ({"group": lambda m, k: k, "family": "llama", "tied": False}, "tq2_0"),
        ({"group": lambda m, k: m * k // 2, "family": "llama"}, "tq2_0"),
        ({"group": lambda m, k: k, "sizes": replace(SMALL, intermediate_size=384)}, "q2_0"),
        ({"group": 64, "one_bit": True}, "q2_0"),
        ({"group": 32}, "q4_0"),
    ],
)
def test_the_values_decide_the_type(tmp_path, options, written):
    weights = grouped(tmp_path, **{"sizes": replace(SMALL, num_attention_heads=4)} | options)
    path, reporter = set_up(tmp_path)
    assert (path.name, matrix_types(path)) == (f"ggml-model-{written}.gguf", {written.upper()})
    assert_exact(path, weights)
    assert f"converted to {written}" in reporter.notes[0]
    assert "ternarize" not in "".join(reporter.notes + reporter.warnings)
    assert ["slower" in warning for warning in reporter.warnings] == [True] * (options["group"] == 64)
    assert open_model(tmp_path).published.low_bit_head


@pytest.mark.parametrize("quant", ["pq2_0", "ptq1_0", "q4_0", "f16"])
def test_a_type_that_holds_the_groups_can_be_asked_for(tmp_path, quant):
    weights = grouped(tmp_path)
    path, _ = set_up(tmp_path, quant)
    assert matrix_types(path) == {quant.upper()}
    assert_exact(path, weights)


@pytest.mark.parametrize(("group", "quant"), [(128, "tq2_0"), (128, "q1_0"), (64, "ptq1_0")])
def test_a_type_that_does_not_is_refused(tmp_path, group, quant):
    grouped(tmp_path, group)
    with pytest.raises(ModelError, match=f"groups of {group}, which {quant} cannot hold; use -q q2_0"):
        set_up(tmp_path, quant)


def test_ternarize_is_ignored_and_a_second_set_up_writes_nothing(tmp_path):
    weights = grouped(tmp_path, config={"quantization_config": {"quant_method": "bitnet"}})
    path, reporter = set_up(tmp_path, ternarize=True)
    assert_exact(path, weights)
    assert "would ruin it" in reporter.warnings[0]
    for wanted in (Conversion("i2_s"), Conversion("q2_0"), Conversion(reuse=True)):
        assert not prepare(tmp_path, wanted, reporter)[2].converted


def test_without_its_checkpoint_only_such_a_model_s_file_stands_for_i2s(tmp_path):
    grouped(tmp_path / "groups", 256)
    build(tmp_path / "one", dimensions=SMALL)
    files = [set_up(tmp_path / name, "tq2_0")[0] for name in ("groups", "one")]
    assert [answers_to(file, "tq2_0", "i2_s") for file in files] == [True, False]
    assert not answers_to(files[0], "tq2_0", "f16")


@pytest.mark.parametrize(("one_bit", "written"), [(False, "Q2_0"), (True, "Q1_0")])
def test_groups_and_rows_of_zeros(tmp_path, one_bit, written):
    def edit(tensors):
        tensors["model.layers.0.self_attn.q_proj.weight"][:] = 0
        tensors[UP][99, 128:] = tensors[UP][100:200] = tensors[TABLE][250:] = 0
        tensors[UP][7, : 128 if one_bit else 64] = 0

    weights = grouped(tmp_path, one_bit=one_bit, edit=edit)
    path, reporter = set_up(tmp_path)
    assert (matrix_types(path), reporter.warnings) == ({written}, [])
    assert_exact(path, weights)
    if not one_bit:  # the kernels take a pair of blocks only if it has one scale
        scales = ENCODINGS["q2_0"].scales(np.frombuffer(tensor_bytes(path)[GGUF_UP], np.uint8))
        assert np.array_equal(scales[::2], scales[1::2])


def test_an_unfinished_download_is_still_noticed(tmp_path):
    grouped(tmp_path, edit=lambda tensors: tensors[UP].reshape(-1)[25_760:60_000].fill(0))
    with pytest.raises(ModelError, match="unfinished download"):
        set_up(tmp_path)


def test_a_hole_of_whole_pages_is_noticed_though_it_is_also_of_whole_groups(tmp_path):
    grouped(tmp_path)
    file = tmp_path / "model.safetensors"
    data = file.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    start = json.loads(data[8:end])[UP]["data_offsets"][0]
    header = data[8:end] + b" " * ((256 - end - start) % 4096)  # so each page starts in the middle of a row
    data = bytearray(len(header).to_bytes(8, "little") + header + data[end:])
    page = (8 + len(header) + start + 8192) // 4096 * 4096
    data[page : page + 65536] = bytes(65536)
    file.write_bytes(data)
    with pytest.raises(ModelError, match="unfinished download"):
        set_up(tmp_path)


@pytest.mark.parametrize(
    ("one_bit", "where", "factor", "written", "reason"),
    [
        (False, np.s_[300, :128], 2.0**-18, "BF16", "float16 cannot hold"),
        (False, np.s_[300, :128], 2.0**22, "BF16", "float16 cannot hold"),
        (False, np.s_[300, :32], 2, "Q4_0", "groups of 32"),
        (False, np.s_[300, :8], 2, "BF16", "not ternary"),
        (True, np.s_[300, 5], 0, "Q2_0", "ternary weights in groups of 128"),
    ],
)
def test_one_odd_group_widens_its_tensor_alone(tmp_path, one_bit, where, factor, written, reason):
    def edit(tensors):
        tensors[UP][where] *= factor

    weights = grouped(tmp_path, one_bit=one_bit, edit=edit)
    path, reporter = set_up(tmp_path)
    assert_exact(path, weights)
    assert [name for name, kind in tensor_types(path).items() if kind == written] == [GGUF_UP]
    assert [GGUF_UP in warning and reason in warning for warning in reporter.warnings] == [True]


def test_float32_scales_are_rounded_with_a_warning(tmp_path):
    weights = grouped(tmp_path, edit=lambda tensors: tensors.update({UP: tensors[UP].astype(float) * 1.0001}))
    path, reporter = set_up(tmp_path)
    assert np.array_equal(decoded(path)[GGUF_UP], weights[UP].astype(np.float16))
    assert (matrix_types(path), "rounded" in reporter.warnings[0]) == ({"Q2_0"}, True)


def test_float_tables_are_rounded_only_on_request(tmp_path):
    weights = grouped(tmp_path, family="llama", low_bit_tables=False, tied=False)
    path, reporter = set_up(tmp_path)
    assert_exact(path, weights)
    assert "--embd-type q8_0" in reporter.notes[-1]
    assert tensor_types(set_up(tmp_path, embd_type="q8_0")[0])["output.weight"] == "Q8_0"


def test_low_bit_tables_stay_exact_in_a_wider_type(tmp_path):
    weights = grouped(tmp_path)
    path, _ = set_up(tmp_path, embd_type="q4_0")
    assert tensor_types(path)[GGUF_TABLE] == "Q4_0"
    assert_exact(path, weights)


def test_settings_reach_the_file(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    grouped(tmp_path / "qwen3", config={"rope_scaling": yarn})
    keys = metadata(set_up(tmp_path / "qwen3")[0])
    names = ("type", "factor", "original_context_length")
    assert [keys[f"qwen3.rope.scaling.{name}"] for name in names] == ["yarn", 4, 128]

    scales = {"scale_emb": 12, "scale_depth": 1.5, "dim_model_base": 64}
    weights = grouped(tmp_path / "minicpm", family="minicpm", config=scales | {"tie_word_embeddings": None})
    path, _ = set_up(tmp_path / "minicpm")
    assert_exact(path, weights)
    assert [metadata(path)[f"minicpm.{n}_scale"] for n in ("embedding", "residual", "logit")] == [12, 1.5, 4]


def test_an_ordinary_qwen3_is_a_float_model(tmp_path):
    ordinary(tmp_path)
    for quant in ("i2_s", "q2_0", "q1_0"):
        with pytest.raises(ModelError, match="not trained ternary"):
            set_up(tmp_path, quant)
    assert matrix_types(set_up(tmp_path, None)[0]) == {"Q8_0"}


def test_rotated_weights_are_refused(tmp_path):
    grouped(tmp_path)
    (tmp_path / "hadamard_packing.json").write_text("{}", encoding="utf-8")
    with pytest.raises(ModelError, match="Hadamard rotation"):
        open_model(tmp_path)


def test_a_published_file_runs_as_it_is_beside_its_companions(tmp_path):
    path = random_gguf(tmp_path / "model.gguf", "bonsai", num_hidden_layers=1)
    write_gguf(tmp_path / "dspark.gguf", "dflash", {}, {"fc.weight": ((32,), 0, bytes(128))})
    for quant in ("i2_s", None):
        chosen, reporter = set_up(tmp_path, quant)
        assert (chosen, reporter.warnings, len(list(tmp_path.iterdir()))) == (path, [], 2)
        assert "holds Q1_0 weights, and runs as it is" in reporter.notes[0]


def overwrite(path, name, at, data):
    with path.open("r+b") as file:
        file.seek(next(tensor.offset for tensor in read_header(path).tensors if tensor.name == name) + at)
        file.write(data)
    return path


@pytest.mark.parametrize(("quant", "at"), [("pq2_0", 34), ("ptq1_0", 54)])
def test_a_scale_that_is_no_number_is_damage(tmp_path, quant, at):
    path = random_gguf(tmp_path / "x.gguf", "ternary-bonsai", quant, num_hidden_layers=1)
    with pytest.raises(ModelError, match=r"ffn_up\.weight holds a scale that is NaN"):
        set_up(overwrite(path, GGUF_UP, at, b"\xff\x7f"))


@pytest.mark.parametrize(("name", "size"), [(GGUF_UP, 8192), (GGUF_TABLE, 20_000)])
def test_a_hole_in_a_file_is_not_converted_to_weights_of_zero(tmp_path, name, size):
    path = random_gguf(tmp_path / "x.gguf", "ternary-bonsai", "pq2_0", num_hidden_layers=1)
    with pytest.raises(ModelError, match=f"{name} holds a run of zero bytes"):
        convert_file(overwrite(path, name, 1000, bytes(size)), tmp_path / "out.gguf", quant="q2_0")


def test_zero_bytes_that_pad_a_vocabulary_are_converted(tmp_path):
    path = random_gguf(tmp_path / "x.gguf", "ternary-bonsai", "pq2_0", num_hidden_layers=1, vocab_size=4096)
    overwrite(path, GGUF_TABLE, 3896 * 68, bytes(200 * 68))
    np.testing.assert_equal(
        decoded(convert_file(path, tmp_path / "out.gguf", quant="q2_0").path), decoded(path)
    )


@pytest.mark.parametrize(
    ("family", "source", "quant"),
    [("bonsai-2", "ptq1_0", "q2_0"), ("maple", "tq2_0", "tq1_0"), ("bonsai", "q1_0", "pq2_0")],
)
def test_a_file_changes_its_packing_and_nothing_else(tmp_path, family, source, quant):
    before = random_gguf(tmp_path / "before.gguf", family, source, num_hidden_layers=1)
    after = convert_file(before, tmp_path / "after.gguf", quant=quant).path
    types = tensor_types(before)
    assert tensor_types(after) == {n: quant.upper() if t == source.upper() else t for n, t in types.items()}
    back = convert_file(after, tmp_path / "back.gguf", quant=source).path
    assert tensor_bytes(back) == tensor_bytes(before)
    for path in (after, back):
        changed = {key for key, value in metadata(before).items() if metadata(path)[key] != value}
        assert all(key.startswith("tritforge.") or key == "general.file_type" for key in changed)
    if family != "maple":
        np.testing.assert_equal(decoded(after), decoded(before))


def test_a_float_file_of_such_weights_gets_low_bit_tables_too(tmp_path):
    weights = grouped(tmp_path)
    path = convert_file(set_up(tmp_path, "f16")[0], tmp_path / "small.gguf", quant="ptq1_0").path
    assert matrix_types(path) == {"PTQ1_0"}
    assert_exact(path, weights)


def test_a_file_that_would_lose_something_is_not_converted(tmp_path):
    path, output = random_gguf(tmp_path / "x.gguf", "ternary-bonsai", num_hidden_layers=1), tmp_path / "out"

    def refusal(quant):
        with pytest.raises(ModelError) as caught:
            convert_file(path, output, quant=quant)
        assert not output.exists()
        return str(caught.value)

    assert "I2_S has one for a tensor; run the file as it is" in refusal("i2_s")
    assert "groups of 128, which TQ2_0 cannot hold; use -q q2_0" in refusal("tq2_0")
    assert "ternary weights in groups of 128, which Q1_0 cannot hold" in refusal("q1_0")
    overwrite(path, GGUF_UP, 0, b"\x00\x38")
    assert "groups of 64, which PQ2_0 cannot hold" in refusal("pq2_0")
    overwrite(path, GGUF_UP, 2, b"\xff")
    assert "code 3" in refusal("ptq1_0")
