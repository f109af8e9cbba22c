"""The engine and the NumPy pass against transformers, for the families that family_models.py builds."""

import shutil
from functools import cache, partial

import numpy as np
import pytest

from family_models import maple
from random_ggufs import random_gguf
from reference.families import CASES, COLUMNS, IDS, RECORDED, STOCK_MAPLE, model_of
from tritforge.convert.conversion import convert_file
from tritforge.formats.gguf_header import read_header
from tritforge.formats.groups import BY_TYPE_ID
from tritforge.verify.comparison import open_weights, verify
from tritforge.verify.divergence import kl_divergences
from tritforge.verify.engine import engine_logits
from tritforge.verify.forward import Rounding, embed, forward

MAPLES = {f"maple:{encoding}": partial(maple, encoding=encoding) for encoding in ("tq2_0", "tq1_0")}
EMBEDDINGS = [case for case in CASES if "embedding" in case]
MOST_KL = 0.002


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A case's source, and its GGUF file."""

    @cache
    def build(case):
        built = (CASES | MAPLES)[case](tmp_path_factory.mktemp("family"))
        return built.source, built.gguf()

    return build


@pytest.fixture(scope="module")
def recorded():
    with np.load(RECORDED) as arrays:
        return dict(arrays)


@pytest.fixture
def logits_of(engine_bin, tmp_path):
    return lambda file, steps: engine_logits(
        file, IDS, engine_bin, threads=1, steps=steps, log=tmp_path / "log"
    )


@pytest.fixture
def check(engine_bin, tmp_path):
    return lambda source, file: verify(source, file, engine_bin, threads=1, log=tmp_path / "log")


def with_neighbours_scales(file, name, folder):
    """A copy in which every 128 or 256 weights of one tensor have the scale of the next."""
    copy = shutil.copy(file, folder / "wrong.gguf")
    (tensor,) = (each for each in read_header(copy).tensors if each.name == name)
    encoding, data = BY_TYPE_ID[tensor.type_id], np.memmap(copy, np.uint8, "r+", tensor.offset, tensor.nbytes)
    codes, scales = encoding.unpack(np.array(data), tensor.shape[-1])
    data[:] = encoding.pack(codes, np.roll(scales, -max(128 // encoding.block_weights, 1))).reshape(-1)
    data.flush()
    return copy


@pytest.mark.parametrize("case", CASES)
def test_the_numpy_pass_gives_the_logits_of_transformers(case, files, recorded):
    source, file = files(case)
    for path in {source, file}:
        weights = open_weights(path)
        logits = forward(weights, IDS, Rounding.as_trained(weights))[:, COLUMNS]
        if case in EMBEDDINGS:  # where a last bit can tip an int8 activation
            assert kl_divergences(recorded[model_of(case)], logits).mean() < MOST_KL / 4, path
        else:
            assert np.abs(logits - recorded[model_of(case)]).max() < 5e-4, path


@pytest.mark.parametrize("case", EMBEDDINGS)
def test_the_numpy_pass_gives_the_vector_of_transformers(case, files, recorded):
    weights = open_weights(files(case)[0])
    vector = embed(weights, IDS, Rounding.as_trained(weights))
    assert vector @ recorded[f"{model_of(case)}-vector"] == pytest.approx(1, abs=5e-4)


@pytest.mark.parametrize("steps", [0, len(IDS)], ids=["in a batch", "token by token"])
@pytest.mark.parametrize("case", CASES)
def test_the_engine_gives_the_logits_of_transformers(case, steps, files, recorded, logits_of):
    logits = logits_of(files(case)[1], steps)[:, COLUMNS]
    assert kl_divergences(recorded[model_of(case)], logits).mean() < MOST_KL


@pytest.mark.parametrize("case", [case for case in CASES if case not in EMBEDDINGS])
def test_that_limit_would_show_one_matrix_with_its_neighbours_scales(
    case, files, recorded, logits_of, tmp_path
):
    wrong = with_neighbours_scales(files(case)[1], "blk.1.ffn_up.weight", tmp_path)
    assert kl_divergences(recorded[model_of(case)], logits_of(wrong, 0)[:, COLUMNS]).mean() > 3 * MOST_KL


@pytest.mark.parametrize("steps", [0, len(IDS)], ids=["in a batch", "token by token"])
@pytest.mark.parametrize("case", MAPLES)
def test_maple_gives_the_logits_of_stock_llama_cpp(case, steps, files, logits_of):
    file = files(case)[1]
    with np.load(STOCK_MAPLE) as arrays:
        stock = arrays["logits"]
    assert kl_divergences(stock, forward(open_weights(file), IDS, Rounding())[:, COLUMNS]).mean() < 1e-5
    divergences = kl_divergences(stock, logits_of(file, steps)[:, COLUMNS])
    # Rounding may change the last of a token's experts, which moves that position far.
    assert np.quantile(divergences, 0.8) < MOST_KL
    assert divergences.mean() < 3 * MOST_KL


@pytest.mark.parametrize(
    ("case", "tensor"),
    [
        ("qwen3:q2_0", "blk.0.attn_v.weight"),
        ("qwen3-1-bit:q1_0", "output.weight"),
        ("minicpm:tq2_0", "blk.1.attn_q.weight"),
        ("qwen35-rotated:ptq1_0", "blk.2.ssm_out.weight"),
        ("maple:tq2_0", "blk.1.ffn_down_exps.weight"),
    ],
)
def test_verify_passes_a_right_file_and_catches_a_neighbours_scales(case, tensor, files, check, tmp_path):
    source, file = files(case)
    verdict = check(source, file)
    assert verdict.ok, verdict
    assert verdict.positions == 256
    assert not check(source, with_neighbours_scales(file, tensor, tmp_path)).ok


@pytest.mark.parametrize("quant", ["pq2_0", "i2_s"])
def test_verify_takes_low_bit_gates(quant, check, tmp_path):
    file = random_gguf(tmp_path / "a.gguf", "bonsai-27b", quant)
    gates = [
        each for each in read_header(file).tensors if "ssm_alpha" in each.name or "ssm_beta" in each.name
    ]
    assert {each.type_name for each in gates} == {quant.upper()}
    verdict = check(file, file)
    assert verdict.ok, verdict
    wrong = shutil.copy(file, tmp_path / "wrong.gguf")
    data, (first, second) = np.memmap(wrong, np.uint8, "r+"), gates[:2]
    data[first.offset :][: first.nbytes] = data[second.offset :][: second.nbytes]
    data.flush()
    assert not check(file, wrong).ok


def test_verify_expects_no_loss_of_a_low_bit_head_in_a_wider_type(files, check, tmp_path):
    source = files("qwen3:q2_0")[0]
    verdict = check(source, convert_file(source, tmp_path / "m.gguf", quant="q2_0", embd_type="q4_0").path)
    assert verdict.ok, verdict


@pytest.mark.parametrize("case", EMBEDDINGS)
def test_verify_compares_an_embedding_models_vectors(case, files, check, tmp_path):
    source, file = files(case)
    verdict = check(source, file)
    assert verdict.ok, verdict
    assert verdict.mean_distance_limit < 0.005
    wrong = shutil.copy(file, tmp_path / "wrong.gguf")
    (gain,) = (each for each in read_header(wrong).tensors if each.name == "blk.1.ffn_up_norm_in.weight")
    with wrong.open("r+b") as data:
        data.seek(gain.offset)
        data.write(np.ones(gain.shape, {"F32": "<f4", "F16": "<f2"}[gain.type_name]).tobytes())
    assert not check(file, wrong).ok


def test_the_command_verifies_a_file_alone(user, files):
    file = files("qwen35-rotated-tied:q2_0")[1]
    assert "matches its own weights" in user.tritforge("verify", "-m", file, "-t", 1).stdout


@pytest.mark.slow
def test_the_command_verifies_a_folder_or_one_file_against_another(user, files, tmp_path):
    file = files("qwen35-rotated-tied:q2_0")[1]
    assert "matches its own weights" in user.tritforge("verify", "-md", file.parent, "-t", 1).stdout
    vectors = user.tritforge("verify", "-m", files(EMBEDDINGS[0])[1], "-t", 1).stdout
    assert "mean cosine distance" in vectors
    wrong = with_neighbours_scales(file, "blk.0.attn_qkv.weight", tmp_path)
    assert "DOES NOT MATCH" in user.tritforge("verify", "-md", file, "-m", wrong, "-t", 1, status=1).stdout
    assert "-md" in user.tritforge("verify", status=2).stderr
