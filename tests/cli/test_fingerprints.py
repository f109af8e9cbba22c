"""Set-up and verify against published outputs, on a small model in Bonsai 2's layout.

The NumPy pass stands in for its makers, and test_families.py holds that to transformers. A file with a fault
that the fingerprint names stands in for an engine that misreads the real one.
"""

import shutil

import numpy as np
import pytest
import yaml

from family_models import VOCABULARY, bonsai2
from gguf_samples import metadata, republish
from tritforge.errors import ShapeError
from tritforge.formats.gguf_header import read_header
from tritforge.formats.groups import BY_TYPE_ID
from tritforge.host.files import file_sha256
from tritforge.host.progress import SILENT
from tritforge.shapes.catalog import find_listed, load_catalog, load_shipped
from tritforge.shapes.shape_file import read_shape_file
from tritforge.verify import fingerprint_check
from tritforge.verify.comparison import open_weights
from tritforge.verify.divergence import log_softmax
from tritforge.verify.engine_vocabulary import engine_ids
from tritforge.verify.forward import Rounding, forward, int8_per

REAL = find_listed(load_shipped(), "Ternary-Bonsai-2-27B")
TYPES = ("pq2_0", "ptq1_0", "q2_0")
MODEL = {
    **{
        "name": "Small",
        "architectures": ["Qwen3_5ForCausalLM"],
        "hidden_size": 256,
        "intermediate_size": 384,
    },
    **{"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": VOCABULARY},
    **{"linear_num_value_heads": 6, "linear_num_key_heads": 2},
    **{"linear_key_head_dim": 64, "linear_value_head_dim": 64},
    **{"weights": list(TYPES), "embedding": "low_bit", "head": "low_bit", "rotation_block": 128},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return {kind: bonsai2(tmp_path_factory.mktemp(kind), kind, rotated=True).gguf() for kind in TYPES}


@pytest.fixture(scope="module")
def outputs(files, engine_bin):
    """Made like the real ones: from floats, with four times the spread to a CPU's rounding as tolerance."""
    texts, weights = [each.text for each in REAL.fingerprint.prompts], open_weights(files["pq2_0"])
    prompts, spread = [], []
    for text, ids in zip(texts, engine_ids(files["pq2_0"], engine_bin, texts), strict=True):
        steps, whole = [], list(ids)
        for _ in range(8):
            row = log_softmax(forward(weights, whole, Rounding()))[-1]
            steps.append([[int(token), round(float(row[token]), 3)] for token in np.argsort(-row)[:3]])
            whole.append(steps[-1][0][0])
        on_cpu = log_softmax(forward(weights, whole[:-1], Rounding(int8_per(32), int8_per(32))))[-8:]
        for row, step in zip(on_cpu, steps, strict=True):
            spread += [abs(float(row[token]) - logprob) for token, logprob in step]
        prompts.append({"text": text, "ids": ids, "steps": steps})
    return {
        "prompts": prompts,
        "tolerance": {"mean": 4 * sum(spread) / len(spread), "worst": 4 * max(spread)},
    }


def publish(folder, outputs, described):
    files = [{"bytes": file.stat().st_size, "sha256": file_sha256(file)} for file in described]
    folder.mkdir(exist_ok=True, parents=True)
    models = [MODEL | {"fingerprint": {"source": "NumPy", "files": files} | outputs}]
    (folder / "small.yaml").write_text(yaml.safe_dump({"family": "small", "models": models}), "utf-8")
    return folder / "small.yaml"


def with_key(file, copy, key, change):
    return republish(file, copy, changes={key: change(metadata(file)[key])})


def wrong_rotation(file, copy):
    return with_key(file, copy, "prism.hadamard.sign_values", lambda signs: [-signs[0], *signs[1:]])


def wrong_heads(file, copy):
    return with_key(file, copy, "prism.hadamard.gdn_v_grouped", lambda grouped: not grouped)


def wrong_scales(file, copy):
    """In one matrix, each group has the next one's. The header and the size stay, as in a fine-tune."""
    shutil.copy(file, copy)
    (tensor,) = (each for each in read_header(copy).tensors if each.name == "blk.1.ffn_up.weight")
    encoding, data = BY_TYPE_ID[tensor.type_id], np.memmap(copy, np.uint8, "r+", tensor.offset, tensor.nbytes)
    codes, scales = encoding.unpack(np.array(data), tensor.shape[-1])
    data[:] = encoding.pack(codes, np.roll(scales, -1)).reshape(-1)
    data.flush()
    return copy


def wrong_tokenizer(file, copy):
    return republish(
        file,
        copy,
        changes={"tokenizer.ggml.add_bos_token": not metadata(file).get("tokenizer.ggml.add_bos_token")},
    )


def wrong_merges(file, copy):
    return with_key(file, copy, "tokenizer.ggml.merges", lambda merges: merges[-1:])


@pytest.fixture
def compare(outputs, engine_bin, tmp_path):
    def compare(file):
        (model,) = read_shape_file(publish(tmp_path / "shapes", outputs, [file]))
        return fingerprint_check.compare(
            model.fingerprint, file, engine_bin, threads=1, log=tmp_path / "log", reporter=SILENT
        )

    return compare


@pytest.mark.parametrize("kind", TYPES)
def test_the_same_weights_match_in_every_type(files, compare, kind):
    match = compare(files[kind])
    assert (match.differences, match.compared) == ([], 72)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (wrong_rotation, "log probabilities differ"),
        (wrong_heads, "log probabilities differ"),
        (wrong_scales, "log probabilities differ"),
        (wrong_tokenizer, "is tokenized as"),
        (wrong_merges, "is tokenized as"),
    ],
)
def test_a_fault_is_found_and_named(files, compare, tmp_path, fault, said):
    match = compare(fault(files["pq2_0"], tmp_path / "wrong.gguf"))
    assert match.differences
    assert all(said in difference for difference in match.differences)


def test_a_logit_that_is_no_number_differs(files, compare, monkeypatch):
    def no_numbers(file, sequences, *words, **options):
        return [np.full((len(ids), VOCABULARY), np.nan, np.float32) for ids in sequences]

    monkeypatch.setattr(fingerprint_check, "engine_logits_of_each", no_numbers)
    assert not compare(files["pq2_0"]).ok


def test_set_up_and_verify_compare_the_files_described_and_no_fine_tune(user, files, outputs):
    publish(user.home.shapes, outputs, files.values())
    assert "model.gguf matches the published outputs." in user.setup("-md", files["ptq1_0"], "-p").stderr
    assert "published" not in user.setup("-md", files["ptq1_0"], "-p").stderr  # once is enough
    assert (
        ": matches the published outputs\n" in user.tritforge("verify", "-m", files["q2_0"], "-t", 1).stdout
    )

    tuned = wrong_scales(files["pq2_0"], user.cwd / "model.gguf")
    assert "published" not in user.setup("-md", tuned, "-p").stderr
    result = user.tritforge("verify", "-m", tuned, "-t", 1)
    assert "published" not in result.stdout
    assert "is none of the files" in " ".join(result.stderr.split())

    publish(user.home.shapes, outputs, [tuned])
    for _ in range(2):  # a fault is told every time
        said = " ".join(user.setup("-md", tuned, "-p").stderr.split())
        assert "DOES NOT MATCH the published outputs: log probabilities differ" in said
        assert "issue tracker" in said
    result = user.tritforge("verify", "-m", tuned, "-t", 1, status=1)
    assert "DOES NOT MATCH the published outputs" in result.stdout
    assert "issue tracker" in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"prompts": []}, "prompts: expected a list of 1 to 16 prompts"),
        ({"files": [{"bytes": 1, "sha256": "abc"}]}, "sha256: expected 64 hexadecimal digits"),
        ({"source": None}, "source: expected a line that credits"),
        ({"prompts": [{"text": "a", "ids": [VOCABULARY], "steps": [[[0, -1]]]}]}, "ids: .* from 0 to 319"),
        ({"prompts": [{"text": "a", "ids": [0], "steps": [[[0, 0.5]]]}]}, "steps: .* from -100 to 0"),
        ({"prompts": [{"text": "a", "ids": [0], "steps": [[0, -1]]}]}, "steps: expected .token id, log"),
    ],
)
def test_a_fingerprint_that_is_written_wrongly_is_refused(tmp_path, changes, said):
    sound = {
        "prompts": [{"text": "a", "ids": [0], "steps": [[[0, -1]]]}],
        "tolerance": {"mean": 1, "worst": 1},
    }
    path = publish(tmp_path, sound | changes, [REAL.path])
    with pytest.raises(ShapeError, match=said):
        read_shape_file(path)


def test_the_real_one_outlasts_a_copy_of_its_shape_file_that_lacks_it(tmp_path):
    document = yaml.safe_load(REAL.path.read_bytes())
    for model in document["models"]:
        model.pop("fingerprint", None)
    (tmp_path / "copy.yaml").write_text(yaml.safe_dump(document), "utf-8")
    copy = find_listed(load_catalog([tmp_path]), REAL.name)
    assert (copy.path.name, copy.fingerprint) == ("copy.yaml", REAL.fingerprint)
    assert copy.fingerprint.prompts[0].steps[0][0] == (25358, -0.412)
