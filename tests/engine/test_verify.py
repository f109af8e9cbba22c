"""The real engine beside the NumPy pass: right conversions pass, and the field's silent faults fail."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest

from reference.cases import CASES, FLOAT_CASES, NEEDS_TERNARIZE
from tiny_models import DIALECTS, TINY, adjacent_pair_order, build
from tritforge.convert.conversion import convert_file
from tritforge.convert.options import EMBD_TYPES, QUANT_TYPES
from tritforge.errors import BuildError, ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.verify.comparison import verify
from tritforge.verify.divergence import log_softmax
from tritforge.verify.engine import engine_logits
from tritforge.verify.engine_vocabulary import engine_ids

KERNELS = ("i2_s", "tl1", "tl2")


@pytest.fixture
def convert(tmp_path):
    def run(folder, quant="i2_s", **options):
        return convert_file(folder, tmp_path / f"módel {quant}.gguf", quant=quant, **options).path

    return run


@pytest.fixture
def check(engine_bin, tmp_path):
    def run(folder, file, threads=1, **options):
        return verify(folder, file, engine_bin, threads=threads, log=tmp_path / "verify.log", **options)

    return run


@pytest.fixture
def logits_of(engine_bin, tmp_path):
    def run(file, ids, **options):
        return engine_logits(file, ids, engine_bin, threads=1, log=tmp_path / "verify.log", **options)

    return run


def assert_matches(verdict):
    assert verdict.ok, verdict
    # The limits follow the model's noise; these fixed bounds show that they have not run away.
    assert verdict.mean_kl_limit < 0.03
    assert verdict.top1_agreement > 0.85


def assert_caught(verdict):
    assert not verdict.ok
    assert verdict.mean_kl > 5 * verdict.mean_kl_limit


@pytest.mark.parametrize("case", CASES)
def test_every_architecture_and_dialect_matches(case, tmp_path, convert, check):
    folder, ternarize = CASES[case](tmp_path / case).folder, case in NEEDS_TERNARIZE
    file = convert(folder, "f16" if case in FLOAT_CASES else "i2_s", ternarize=ternarize)
    assert_matches(check(folder, file, ternarize=ternarize))


@pytest.mark.parametrize("quant", [quant for quant in QUANT_TYPES if quant != "q1_0"])
def test_the_bundled_model_matches_in_every_ternary_type(quant, convert, check):
    verdict = check(BUNDLED_MODEL, convert(BUNDLED_MODEL, quant))
    assert_matches(verdict)
    assert verdict.positions == 256


@pytest.mark.parametrize("embd_type", EMBD_TYPES)
@pytest.mark.parametrize("tied", [False, True])
def test_every_embedding_type_matches(embd_type, tied, tmp_path, convert, check):
    folder = CASES["2b4t"](tmp_path / "tied").folder if tied else BUNDLED_MODEL
    assert_matches(check(folder, convert(folder, embd_type=embd_type)))


@pytest.mark.parametrize("quant", ["q8_0", "q4_0"])
def test_a_quantised_float_model_matches(quant, tmp_path, convert, check):
    folder = build(tmp_path / "float", "float").folder
    assert_matches(check(folder, convert(folder, quant)))


def test_odd_widths_give_the_same_logits_under_every_kernel(tmp_path, convert, logits_of):
    file = convert(CASES["odd-widths"](tmp_path / "odd").folder)
    first, *others = (logits_of(file, list(range(70)), kernel=kernel) for kernel in KERNELS)
    assert all(np.array_equal(first, other) for other in others)


def test_the_kernel_asked_for_reaches_the_engine(convert, check):
    with pytest.raises(ModelError, match="could not run") as caught:
        check(BUNDLED_MODEL, convert(BUNDLED_MODEL), kernel="tl9")
    assert "tl9" in caught.value.detail


def test_a_short_context_bounds_the_positions(tmp_path, convert, check):
    folder = build(tmp_path / "short", config={"max_position_embeddings": 40}).folder
    verdict = check(folder, convert(folder), threads=2)
    assert verdict.ok
    assert verdict.positions == 40


@pytest.mark.parametrize("embd_type", EMBD_TYPES)
def test_a_flipped_scale_is_caught(embd_type, tmp_path, convert, check):
    flipped = shutil.copytree(BUNDLED_MODEL, tmp_path / "flipped", copy_function=shutil.copyfile)
    config = json.loads((flipped / "config.json").read_bytes())
    config["quantization_config"] = DIALECTS["packed-multiply"]
    (flipped / "config.json").write_text(json.dumps(config), encoding="utf-8")
    assert_caught(check(BUNDLED_MODEL, convert(flipped, embd_type=embd_type)))


@pytest.mark.parametrize("embd_type", EMBD_TYPES)
@pytest.mark.parametrize(("case", "wrong_activation"), [("2b4t", "silu"), ("1bitllm", "relu2")])
def test_a_wrong_activation_is_caught(case, wrong_activation, embd_type, tmp_path, convert, check):
    right = CASES[case](tmp_path / "right").folder
    wrong = CASES[case](tmp_path / "wrong", config={"hidden_act": wrong_activation}).folder
    assert_caught(check(right, convert(wrong, embd_type=embd_type)))


@pytest.mark.parametrize("embd_type", EMBD_TYPES)
def test_a_missing_permutation_is_caught(embd_type, tmp_path, convert, check):
    def cancel_the_permutation(tensors):
        for name, rows in tensors.items():
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                tensors[name] = rows[np.argsort(adjacent_pair_order(len(rows), TINY.head_dim))]

    right = build(tmp_path / "right", "latent").folder
    wrong = build(tmp_path / "wrong", "latent", edit=cancel_the_permutation).folder
    assert_caught(check(right, convert(wrong, embd_type=embd_type)))


@pytest.mark.parametrize("case", ["llama3-rope", "linear-rope", "rope-parameters"])
def test_an_ignored_rope_setting_is_caught(case, tmp_path, convert, check):
    assert_caught(check(CASES[case](tmp_path / "right").folder, convert(build(tmp_path / "plain").folder)))


def test_one_damaged_tensor_is_caught(convert, check):
    file = convert(BUNDLED_MODEL)
    tensor = next(each for each in read_header(file).tensors if each.name == "blk.3.ffn_down.weight")
    with file.open("r+b") as damaged:
        damaged.seek(tensor.offset)
        damaged.write(b"\x01" * (tensor.nbytes // 4))  # nearly all -1; the engine would refuse zero bytes
    assert_caught(check(BUNDLED_MODEL, file))


@pytest.mark.parametrize("change", [{"vocab_size": 600}, {"num_hidden_layers": 3}], ids=str)
def test_a_file_of_another_shape_is_refused(change, tmp_path, convert, check):
    other = build(tmp_path / "other", dimensions=replace(TINY, **change)).folder
    with pytest.raises(ModelError, match=r"i2_s\.gguf has no .* not a whole conversion of .*other"):
        check(other, convert(build(tmp_path / "tiny").folder))


def test_a_missing_tool_says_how_to_build_it(tmp_path):
    with pytest.raises(BuildError, match="tritforge build --all"):
        engine_logits(tmp_path / "model.gguf", [1], tmp_path, threads=1, log=tmp_path / "log")


def test_a_token_outside_the_vocabulary_is_refused(convert, logits_of):
    with pytest.raises(ModelError) as caught:
        logits_of(convert(BUNDLED_MODEL), [1, 2048])
    assert "no token 2048" in caught.value.detail


@pytest.mark.parametrize("quant", KERNELS)
def test_perplexity_is_that_of_transformers(quant, engine_bin, convert, logits_of):
    """Computed as `method` in expected.json says: windows of 511 ids, each after a BOS."""
    recorded = json.loads((BUNDLED_MODEL / "expected.json").read_bytes())["perplexity"]
    file = convert(BUNDLED_MODEL, quant)
    bos, *ids = engine_ids(file, engine_bin, [(BUNDLED_MODEL / recorded["file"]).read_bytes().decode()])[0]
    assert len(ids) == recorded["tokens"]
    total = 0.0
    for start in range(0, len(ids), 511):
        window = ids[start : start + 511]
        total -= log_softmax(logits_of(file, [bos, *window[:-1]]))[range(len(window)), window].sum()
    assert math.exp(total / len(ids)) == pytest.approx(recorded["value"], rel=0.005)


def test_the_command_exits_with_its_verdict(user, tmp_path, convert):
    right, other = (build(tmp_path / f"seed {seed}", seed=seed).folder for seed in (0, 1))
    file = convert(right)
    assert "matches the checkpoint" in user.tritforge("verify", "-md", right, "-m", file, "-t", 1).stdout
    assert "DOES NOT MATCH" in user.tritforge("verify", "-md", other, "-m", file, "-t", 1, status=1).stdout
