import gguf
import numpy as np
import pytest

from random_ggufs import FAMILIES, random_gguf
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.operations import rms_norm
from tritforge.architectures.rotation import Rotation
from tritforge.bench import random_tensors
from tritforge.bench.random_tensors import RandomTensors
from tritforge.bench.synth import synthesize
from tritforge.cli.main import main
from tritforge.convert.conversion import convert_file
from tritforge.convert.model import open_model
from tritforge.errors import ModelError
from tritforge.formats import i2s
from tritforge.formats.ggml_types import I2_S, I2_S_TAIL
from tritforge.formats.gguf_header import read_header
from tritforge.formats.groups import BY_TYPE_ID, ENCODINGS

SHAPE = (96, 1024)


def drawn(random, type_id, name="matrix"):
    tensor = random.matrix(name, SHAPE, type_id, 0.02)
    data = np.concatenate([chunk.reshape(-1).view(np.uint8) for chunk in tensor.chunks()])
    assert data.size == tensor.nbytes
    if type_id == I2_S:
        return i2s.unpack(data[:-I2_S_TAIL], *SHAPE) * np.float32(i2s.scale_of(data))
    if type_id in BY_TYPE_ID:
        return BY_TYPE_ID[type_id].decode(data, SHAPE[1])
    return gguf.dequantize(data.reshape(SHAPE[0], -1), gguf.GGMLQuantizationType(type_id))


@pytest.fixture(params=[200, 8192], ids=["picked", "drawn"])
def pool(request, monkeypatch):
    monkeypatch.setattr(random_tensors, "_POOL", request.param)


@pytest.mark.parametrize(
    ("group", "names"), [(128, ("q2_0", "pq2_0", "ptq1_0")), (256, ("tq2_0", "tq1_0", "q2_0"))]
)
def test_every_ternary_type_holds_the_same_weights(pool, group, names):
    first, *others = (drawn(RandomTensors(1, group), ENCODINGS[name].type_id) for name in names)
    assert all(np.array_equal(first, other) for other in others)
    assert np.array_equal(np.sign(first), np.sign(drawn(RandomTensors(1, group), I2_S)))

    groups = np.abs(first).reshape(-1, group)
    scales = groups.max(axis=1)
    assert ((groups == 0) | (groups == scales[:, None])).all()
    assert (scales[1:] != scales[:-1]).mean() > 0.95
    type_id = ENCODINGS[names[0]].type_id
    assert not np.array_equal(first, drawn(RandomTensors(2, group), type_id))
    assert not np.array_equal(first, drawn(RandomTensors(1, group), type_id, "another"))


@pytest.mark.parametrize(
    "name", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q6_K", "TQ2_0", "Q1_0", "I2_S"]
)
def test_every_type_has_the_deviation_asked_for(pool, name):
    type_id = I2_S if name == "I2_S" else gguf.GGMLQuantizationType[name]
    weights = drawn(RandomTensors(0, 256, one_bit=name == "Q1_0"), type_id)
    assert weights.std() == pytest.approx(0.02, rel=0.06) and abs(weights.mean()) < 0.0004


@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_is_recognised_as_what_it_was_made_from(tmp_path, family):
    wanted, model = FAMILIES[family], open_model(random_gguf(tmp_path / "model.gguf", family))
    assert (model.architecture, model.dimensions) == (wanted.architecture, wanted.dimensions)
    assert (model.tied, model.published.weights) == (wanted.tied, wanted.published.weights[:1])
    for field in ("embedding", "head", "rotation_block", "gates"):
        assert getattr(wanted.published, field) in (None, getattr(model.published, field))
    (header,) = model.ggufs
    assert (header.metadata.get("qwen3.rope.scaling.type") == "yarn") == family.endswith("bonsai")


@pytest.mark.parametrize("tied", [False, True])
def test_every_low_bit_tensor_is_rotated(tmp_path, tied):
    header = read_header(random_gguf(tmp_path / "model.gguf", "bonsai-2", "ptq1_0", tied=tied))
    rotation = Rotation.read(header)
    low_bit = {tensor.name for tensor in header.tensors if tensor.type_name == "PTQ1_0"}
    assert low_bit == {*rotation.names, "token_embd.weight"} and rotation.tied == tied
    assert all(set(signs) == {-1, 1} for signs in rotation.signs.values())


class Routed:
    """One layer's weights, which counts the tokens that each expert gets."""

    def __init__(self, header, index, tokens):
        self.index, self.tokens, maple = index, tokens, FAMILIES["maple"]
        found = {tensor.name: tensor for tensor in header.tensors}
        named = maple.architecture.tensors(maple.dimensions, index)
        self.tensors = {tensor.name: found[f"blk.{index}.{tensor.gguf_name}"] for tensor in named}

    def floats(self, name):
        return values_of(self.tensors[name])

    def norm(self, name, x):
        return rms_norm(x, self.floats(name), 1e-6)

    def project(self, name, x, expert=0):
        if "experts" not in name:
            return x @ self.floats(name).T
        self.tokens[expert] = len(x)
        return x @ values_of(self.tensors[name], expert).T


def values_of(tensor, expert=None):
    parts = 1 if expert is None else tensor.shape[0]
    size, shape = tensor.nbytes // parts, tensor.shape[-2:]
    data = np.fromfile(tensor.path, np.uint8, size, offset=tensor.offset + size * (expert or 0))
    if encoding := BY_TYPE_ID.get(tensor.type_id):
        return encoding.decode(data, shape[-1])
    return gguf.dequantize(data, gguf.GGMLQuantizationType(tensor.type_id)).reshape(shape)


@pytest.mark.slow
def test_tokens_still_spread_over_the_experts_in_the_last_layer(tmp_path):
    header = read_header(random_gguf(tmp_path / "model.gguf", "maple", num_hidden_layers=6))
    config = FAMILIES["maple"].architecture.read_gguf(header)
    x = values_of(header.tensors[0])[:128]
    for layer in range(6):
        tokens = np.zeros(8, int)
        x = config.architecture.layer(config, Routed(header, layer, tokens), x)
    assert tokens.mean() == 32 and tokens.min() > 16 and tokens.max() < 48
    assert 0.5 < x.std() < 2


def test_only_a_random_file_is_replaced(tmp_path):
    path = random_gguf(tmp_path / "model.gguf", "bonsai")
    first, inode = path.read_bytes(), path.stat().st_ino
    assert random_gguf(path, "bonsai").stat().st_ino == inode
    path.write_bytes(first[:-8] + bytes(8))
    assert random_gguf(path, "bonsai").read_bytes() == first
    assert random_gguf(path, "bonsai", seed=1).read_bytes()[-64:] != first[-64:]

    for precious in (b"notes", first.replace(b"random weights ", b"trained weights")):
        path.write_bytes(precious)
        with pytest.raises(ModelError, match="give another name"):
            random_gguf(path, "bonsai")
        assert path.read_bytes() == precious


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("bonsai", {"quant": "q2_0"}, "choose from q1_0, i2_s$"),
        ("maple", {"quant": "i2_s"}, "choose from tq2_0, tq1_0"),
        ("trilm", {"intermediate_size": 384}, "a multiple of 256"),
        ("bonsai", {"vocab_size": 100}, "at least 259 tokens"),
    ],
)
def test_what_cannot_be_stored_is_refused(tmp_path, family, options, message):
    with pytest.raises(ModelError, match=message):
        random_gguf(tmp_path / "model.gguf", family, **options)
    assert not list(tmp_path.iterdir())


def test_the_command_writes_what_the_family_is_published_as(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path / "home"))
    sizes = "hidden_size: 128, intermediate_size: 128, num_hidden_layers: 1"
    sizes += ", num_attention_heads: 2, vocab_size: 300"
    (tmp_path / "small.yaml").write_text(
        f"family: small\nmodels:\n- {{name: Old, {sizes}}}\n"
        f"- {{name: New, {sizes}, weights: [pq2_0, ptq1_0], embedding: low_bit}}\n"
        f"- {{name: Embeds, {sizes}, architectures: [Qwen3Model]}}\n"
    )
    synthesize(Dimensions(256, 256, 1, 2, 2, 128, 300), tmp_path / "one scale")
    convert_file(tmp_path / "one scale", tmp_path / "stock.gguf", quant="tq2_0")
    for words, written, types in [
        ("Old -o a", "a/model.safetensors", None),
        ("Old -o b -q i2_s", "b/Old-random-I2_S.gguf", {"I2_S", "Q8_0", "F32"}),
        ("stock.gguf -o f", "f/model.safetensors", None),
        ("New -o b", "b/New-random-PQ2_0.gguf", {"PQ2_0", "Q8_0", "F32"}),
        ("New -o c/x.GGUF -q PTQ1_0", "c/x.GGUF", {"PTQ1_0", "Q8_0", "F32"}),
        ("c/x.GGUF -o d.gguf", "d.gguf", {"PTQ1_0", "Q8_0", "F32"}),
        ("Embeds -o e.gguf", "e.gguf", {"I2_S", "F16"}),
    ]:
        assert not main(["synth", *words.split(), "--shapes", "."])
        assert (tmp_path / written).is_file()
        assert not types or {tensor.type_name for tensor in read_header(tmp_path / written).tensors} == types
