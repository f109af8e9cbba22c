"""Files with a scale for each group: how the engine reads, holds and refuses them, in any tool."""

import re
from functools import partial

import gguf
import numpy as np
import pytest

import engine_tools
from engine_tools import PROMPT, ask, call, listening, serving
from gguf_samples import metadata, tensor_bytes, tensor_types, write_gguf
from group_files import HIDDEN, Grouped, random_model, vocabulary_keys, with_type_id
from random_ggufs import random_gguf
from tritforge.formats.ggml_types import PQ2_0, PTQ1_0, Q2_0
from tritforge.formats.gguf_header import read_header
from tritforge.formats.groups import ENCODINGS
from tritforge.formats.layouts import GROUP_RIVALS
from tritforge.kernels import layer_reference
from tritforge.verify.engine import engine_logits

TABLE, UP, DOWN = "token_embd.weight", "blk.0.ffn_up.weight", "blk.0.ffn_down.weight"
STOCK = {"TRITFORGE_STOCK_KERNELS": "1"}


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    return partial(random_model, vocabulary_keys(tmp_path_factory.mktemp("vocabulary")))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.gguf"


@pytest.fixture
def logits(engine_bin):
    return partial(engine_tools.logits, engine_bin)


@pytest.fixture
def refusal(engine_bin):
    return partial(engine_tools.refusal, engine_bin)


def suiting(make, name, **options):
    return make(group=max(128, ENCODINGS[name].block_weights), binary=name == "q1_0", **options)


def assert_alike(found, floats):
    """Int8 activations cost about 1%. A neighbour's scale in one matrix costs over 10%."""
    assert np.linalg.norm(found - floats) < 0.025 * np.linalg.norm(floats)


def buffer_sizes(log):
    return {name: float(size) for name, size in re.findall(r"(\w+) model buffer size = +([\d.]+)", log)}


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("experts", [0, 3])
def test_every_encoding_gives_the_logits_of_its_weights(make, logits, file, name, experts):
    model = suiting(make, name, tied=not experts, experts=experts)
    floats, ours = logits(model.write(file)), logits(model.write(file, name))
    assert_alike(ours, floats)
    stock = logits(file, env=STOCK)
    assert_alike(stock, floats)
    assert not np.array_equal(ours, stock)


def in_layout(engine_bin, file, kernel):
    log = file.with_suffix(".log")
    log.unlink(missing_ok=True)
    found = engine_logits(file, PROMPT, engine_bin, threads=2, kernel=kernel, log=log)
    assert f"TRITFORGE_groups_{kernel} model buffer" in log.read_text()
    return found


@pytest.mark.parametrize(
    ("name", "experts"), [("q2_0", 0), ("pq2_0", 3), ("tq2_0", 0), ("ptq1_0", 0), ("tq1_0", 3), ("q1_0", 0)]
)
def test_either_layout_gives_the_same_bits(make, engine_bin, logits, file, name, experts):
    own = logits(suiting(make, name, tied=not experts, experts=experts).write(file, name))
    for kernel in GROUP_RIVALS:
        np.testing.assert_array_equal(in_layout(engine_bin, file, kernel), own, kernel)


def test_what_cannot_take_the_compact_layout_keeps_its_own(make, engine_bin, logits, file):
    model = with_twos(make(), TABLE, UP)
    scales = model.tensors[DOWN].scales.copy()
    scales[-1, -1] *= 2
    own = logits(
        model.changed(tensors={DOWN: Grouped(model.tensors[DOWN].codes, scales)}).write(file, "q2_0")
    )
    np.testing.assert_array_equal(in_layout(engine_bin, file, "tq1_0"), own)


def test_a_large_tied_table_is_held_once_and_packed_in_slices(make, engine_bin, logits, file):
    model, rng = make(), np.random.default_rng(1)
    rows = 12_345  # three slices and a bit
    table = model.tensors[TABLE]
    order = np.concatenate([np.arange(512), rng.integers(0, 512, rows - 512)])
    keys = {key: None for key in model.keys if key.startswith("tokenizer.")}
    large = model.changed(
        keys | {"tokenizer.ggml.model": "none", "llama.vocab_size": rows},
        {TABLE: Grouped(table.codes[order], table.scales[order])},
    )
    np.testing.assert_array_equal(
        logits(large.write(file, "pq2_0")), logits(model.write(file, "pq2_0"))[:, order]
    )
    sizes = buffer_sizes(engine_tools.run_logits(engine_bin, large.write(file, "pq2_0")).stderr)
    assert sizes.keys() == {"CPU", "TRITFORGE_groups"}
    assert sum(sizes.values()) < 1.03 * file.stat().st_size / 2**20


def with_twos(model, *names):
    changed = {}
    for name in names:
        codes = model.tensors[name].codes.copy()
        codes[..., -1, ::3] = 2
        changed[name] = Grouped(codes, model.tensors[name].scales)
    return model.changed(tensors=changed)


@pytest.mark.parametrize(("name", "experts"), [("q2_0", 0), ("pq2_0", 0), ("tq2_0", 0), ("pq2_0", 3)])
def test_weights_of_2_run_on_our_kernels(make, engine_bin, logits, file, name, experts):
    # The gate has none, so it may not choose the kernel of both.
    model = with_twos(
        suiting(make, name, experts=experts), TABLE, UP.replace("up", "up_exps") if experts else UP
    )
    ours = logits(model.write(file, name))
    assert_alike(ours, logits(model.write(file.with_stem("floats"))))
    assert "slower code" not in engine_tools.run_logits(engine_bin, file).stderr
    alone = engine_logits(
        file, PROMPT, engine_bin, threads=1, steps=len(PROMPT), log=file.with_suffix(".log")
    )
    np.testing.assert_array_equal(ours, alone)


def test_groups_with_two_scales_run_on_ggmls_own_code(make, engine_bin, logits, file):
    model = make()
    for name in (UP, TABLE):
        scales = model.tensors[name].scales.copy()
        scales[-1, -1] *= 2
        model = model.changed(tensors={name: Grouped(model.tensors[name].codes, scales)})
    assert_alike(logits(model.write(file, "q2_0")), logits(model.write(file.with_stem("floats"))))
    said = engine_tools.run_logits(engine_bin, file).stderr
    assert set(re.findall(r"(\S+) is not ternary in groups", said)) == {UP, TABLE}
    assert said.count("slower code") == 1


@pytest.mark.parametrize("options", [{"inner": 320}, {"inner": 320, "experts": 3}, {"group": 64}], ids=str)
def test_groups_of_64(make, logits, file, options):
    model = make(**options)
    assert_alike(logits(model.write(file, "q2_0")), logits(model.write(file)))


def test_a_file_may_mix_types(make, logits, file):
    model = make(tied=False)
    tensors = model.stored("ptq1_0") | {DOWN: model.tensors[DOWN].stored("q2_0")}
    for name, kind in {UP: "Q4_0", "output.weight": "Q8_0", "blk.0.attn_q.weight": "BF16"}.items():
        kind, shape = gguf.GGMLQuantizationType[kind], tensors[name][0]
        data = gguf.quantize(model.tensors[name].floats(), kind)
        tensors[name] = shape, kind, data.tobytes()
        model = model.changed(tensors={name: gguf.dequantize(data, kind)})
    assert_alike(logits(model.write(file, tensors=tensors)), logits(model.write(file)))


def rotated(model, block=128):
    """The file of a rotated model, and the plain weights that it stands for."""
    rng = np.random.default_rng(3)
    signs = {width: rng.choice(np.float32([-1, 1]), width) for width in (HIDDEN, 512)}
    plain = {
        name: layer_reference.rotate(block, tensor.floats(), None) * signs[tensor.codes.shape[-1]]
        for name, tensor in model.tensors.items()
        if isinstance(tensor, Grouped)
    }
    tied = "output.weight" not in plain
    keys = {
        "version": 2 if tied else 1,
        "tied_output": tied,
        "block_size": block,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "sign_widths": list(signs),
        "sign_values": np.concatenate(list(signs.values())).astype(int).tolist(),
        "weight_names": [name for name in plain if name != TABLE],
        "inverse_weight_names": [TABLE],
    }
    return model.changed({f"prism.hadamard.{key}": keys[key] for key in keys}), model.changed(tensors=plain)


@pytest.mark.parametrize("tied", [False, True])
def test_a_rotated_model(make, logits, file, tied):
    stored, plain = rotated(make(tied=tied))
    found = logits(stored.write(file, "ptq1_0"))
    np.testing.assert_array_equal(found, logits(file, env={"GGML_CPU_DISABLE_FUSION": "1"}))
    assert_alike(found, logits(plain.write(file)))


@pytest.mark.parametrize(
    ("version", "words"),
    [
        (3, "[tritforge:unsupported] version 3 of the Hadamard rotation is not implemented"),
        (None, "rotation has no valid version"),
    ],
)
def test_an_unknown_rotation_is_refused(make, refusal, file, version, words):
    stored, _ = rotated(make(tied=False))
    assert words in refusal(stored.changed({"prism.hadamard.version": version}).write(file, "q2_0"))


@pytest.mark.parametrize("kind", ["rotated", "experts", "twos"])
def test_no_repack_a_mapping_and_a_worker_change_nothing(make, engine_bin, file, kind):
    if kind == "rotated":
        rotated(make())[0].write(file, "ptq1_0")
    elif kind == "experts":
        make(experts=3, binary=True, tied=False).write(file, "q1_0")
    else:
        with_twos(make(), UP, TABLE).write(file, "pq2_0")
    request = {"prompt": PROMPT, "n_predict": 3, "n_probs": 20, "temperature": 0, "ignore_eos": True}

    def answer(*options):
        with serving(engine_bin, file, *options) as port:
            return ask(port, "/completion", request)[1]["completion_probabilities"]

    repacked = answer()
    assert answer("--no-repack", "-lm", "mmap") == repacked
    with listening(engine_bin / "ggml-rpc-server", "-t", 1) as port:
        assert answer("--rpc", f"127.0.0.1:{port}", "-ngl", "all") == repacked


@pytest.mark.parametrize(("kind", "tied"), [("Q4_0", False), ("Q8_0", True)])
def test_a_draft_block_of_another_type_changes_no_answer(engine_bin, file, kind, tied):
    trunk, kind = (
        random_gguf(file.with_stem("trunk"), "bonsai-2", "pq2_0", tied=tied),
        gguf.GGMLQuantizationType[kind],
    )
    stored, rng = tensor_bytes(trunk), np.random.default_rng(0)
    tensors = {t.name: (t.shape, t.type_id, stored[t.name]) for t in read_header(trunk).tensors}
    shapes = {name[6:]: shape for name, (shape, *_) in tensors.items() if name.startswith("blk.3.")}
    shapes |= {"nextn.eh_proj.weight": (256, 512), "nextn.enorm.weight": (256,), "nextn.hnorm.weight": (256,)}
    for name, shape in shapes.items():
        own = kind if len(shape) == 2 else gguf.GGMLQuantizationType.F32
        tensors[f"blk.4.{name}"] = (
            shape,
            own,
            gguf.quantize(rng.standard_normal(shape, np.float32), own).tobytes(),
        )
    keys = {key: value for key, value in metadata(trunk).items() if key != "general.architecture"}
    write_gguf(file, "qwen35", keys | {"qwen35.block_count": 5, "qwen35.nextn_predict_layers": 1}, tensors)

    def answer(model, *options):
        request = {
            "prompt": PROMPT,
            "n_predict": 6,
            "temperature": 0,
            "return_tokens": True,
            "grammar": "root ::= [a-z]{200}",
        }
        with serving(engine_bin, model, *options) as port:
            status, found = ask(port, "/completion", request)
        assert status == 200, found
        return found

    drafted = answer(file, "--spec-type", "draft-mtp")
    assert drafted["timings"]["draft_n"] > 0
    assert drafted["tokens"] == answer(file)["tokens"] == answer(trunk)["tokens"]


def only_last(model, name):
    """No offset says anything about the layout."""
    return model.stored() | {"output.weight": model.tensors["output.weight"].stored(name)}


@pytest.mark.parametrize("case", ["plain", "hidden by padding", "only the last tensor"])
def test_the_two_layouts_under_q2_0s_id_are_told_apart(make, logits, file, case):
    model = make(tied=False)
    stored = partial(only_last, model) if case == "only the last tensor" else model.stored
    write = partial(model.write, file, alignment=1 << 16 if case == "hidden by padding" else None)
    expected = logits(write(tensors=stored("pq2_0")))
    np.testing.assert_array_equal(logits(write(tensors=with_type_id(stored("pq2_0"), PQ2_0, Q2_0))), expected)
    np.testing.assert_array_equal(logits(write(tensors=stored("q2_0"))), expected)


def test_each_part_of_a_split_file_shows_its_layout(make, logits, tmp_path, file):
    model = make(tied=False)
    tensors = list(with_type_id(model.stored("pq2_0"), PQ2_0, Q2_0).items())
    for number, part in enumerate([tensors[:1], tensors[1:-1], tensors[-1:]]):
        keys = {"split.no": number, "split.count": 3, "split.tensors.count": len(tensors)}
        path = tmp_path / f"a-0000{number + 1}-of-00003.gguf"
        write_gguf(path, "llama", keys | ({} if number else model.keys), dict(part))
    np.testing.assert_array_equal(
        logits(tmp_path / "a-00001-of-00003.gguf"), logits(model.write(file, "pq2_0"))
    )


def test_a_file_cut_to_the_length_of_the_older_layout_is_not_read_as_that(make, refusal, file):
    model = make(tied=False)
    content = model.write(file, tensors=only_last(model, "q2_0")).read_bytes()
    file.write_bytes(content[: -512 * HIDDEN // 128 * 2])
    assert "too short for groups of 64" in refusal(file)


@pytest.mark.parametrize("name", ["q2_0", "old", "ptq1_0"])
@pytest.mark.parametrize("missing", [1, 5000, 60_000])
def test_a_truncated_file_is_refused(make, refusal, file, name, missing):
    model = make(tied=False)
    tensors = with_type_id(model.stored("pq2_0"), PQ2_0, Q2_0) if name == "old" else model.stored(name)
    file.write_bytes(model.write(file, tensors=tensors).read_bytes()[:-missing])
    assert "corrupted or incomplete" in refusal(file)


@pytest.mark.parametrize(
    ("name", "label"), [("q2_0", PQ2_0), ("pq2_0", PTQ1_0), ("ptq1_0", PQ2_0), ("ptq1_0", Q2_0)]
)
def test_a_mislabelled_file_is_refused(make, refusal, file, name, label):
    model = make()
    tensors = with_type_id(model.stored(name), ENCODINGS[name].type_id, label)
    assert "[tritforge:damaged] the sizes of the tensors" in refusal(model.write(file, tensors=tensors))


def test_tensors_must_agree_on_their_layout(make, refusal, file):
    model = make()
    tensors = with_type_id(model.stored("pq2_0"), PQ2_0, Q2_0) | {UP: model.tensors[UP].stored("q2_0")}
    assert "[tritforge:damaged] the sizes of the tensors" in refusal(model.write(file, tensors=tensors))


@pytest.mark.parametrize("label", [40, 42, 43])
@pytest.mark.parametrize("name", [UP, "output.weight"])
def test_stq1_0_is_refused_by_name(make, refusal, file, label, name):
    model = make(tied=False)
    tensors = model.stored() | {name: ((512, HIDDEN), label, (b"\x66" * 40 + b"\x00\x38") * 512)}
    assert "[tritforge:unsupported] the weights are STQ1_0" in refusal(model.write(file, tensors=tensors))


def test_an_unknown_type_is_refused(make, refusal, file):
    model = make()
    assert "invalid ggml type 99" in refusal(
        model.write(file, tensors=with_type_id(model.stored("q2_0"), Q2_0, 99))
    )


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_scale_must_be_finite_however_the_weights_are_held(make, engine_bin, refusal, file, name):
    model = suiting(make, name)
    up = model.tensors[UP]
    for value in (np.nan, -np.inf):
        scales = up.scales.copy()
        scales[-1] = value
        model.changed(tensors={UP: Grouped(up.codes, scales)}).write(file, name)
        assert f"{UP} has a scale that is not a finite number" in refusal(file)
    said = call(engine_bin / "llama-completion", "-m", file, "--no-repack", "-fit", "off", status=1).stderr
    assert f"{UP} has a scale that is not a finite number" in said


@pytest.mark.parametrize(
    ("name", "start", "accepted"), [(UP, -8192, False), (TABLE, 100, False), (TABLE, -8192, True)]
)
def test_zero_bytes_are_a_hole_unless_they_pad_the_vocabulary(
    make, logits, refusal, file, name, start, accepted
):
    model = make()
    table = model.tensors[TABLE]
    keys = {key: None for key in model.keys if key.startswith("tokenizer.")}
    model = model.changed(
        keys | {"tokenizer.ggml.model": "none", "llama.vocab_size": 4096},
        {TABLE: Grouped(np.tile(table.codes, (8, 1)), np.tile(table.scales, (8, 1)))},
    )
    tensors = model.stored("pq2_0")
    shape, type_id, data = tensors[name]
    data = np.frombuffer(data, np.uint8).copy()
    data[start:][:8192] = 0
    model.write(file, tensors=tensors | {name: (shape, type_id, data.tobytes())})
    if accepted:
        assert not logits(file)[:, -100:].any()
    else:
        assert f"{name} has a stretch of zero bytes" in refusal(file)


def test_a_router_must_be_finite(make, refusal, file):
    router = {"blk.0.ffn_gate_inp.weight": np.full((3, HIDDEN), np.nan, np.float32)}
    model = make(experts=3).changed(tensors=router)
    assert "ffn_gate_inp.weight holds a value that is not a finite" in refusal(model.write(file, "q2_0"))


@pytest.mark.parametrize("name", ["pq2_0", "ptq1_0"])
def test_the_other_tools_know_the_new_types(make, engine_bin, file, name):
    model, out = make(tied=False).changed({"general.file_type": 41}), file.with_stem("out")
    model.write(file, tensors=with_type_id(model.stored(name), PQ2_0, Q2_0))
    table = call(engine_bin / "llama-bench", "-m", file, "-p", 2, "-n", 0, "-r", 1, "-t", 1).stdout
    assert f" {name.upper()} " in table
    flags = "-p", "a", "-n", 1, "-c", 64, "-t", 1, "-no-cnv", "-fit", "off", "--check-tensors", "--no-repack"
    call(engine_bin / "llama-completion", "-m", file, *flags)

    quantize = partial(call, engine_bin / "llama-quantize", "--allow-requantize")
    quantize("--pure", file, out, "Q2_0")
    assert tensor_types(out)[UP] == "Q2_0"
    assert tensor_bytes(out)[UP] == model.tensors[UP].stored("q2_0")[2]
    assert (
        f"cannot write {name}" in quantize("--output-tensor-type", name, file, out, "Q2_0", status=1).stderr
    )
