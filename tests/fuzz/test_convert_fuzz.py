"""Damaged input converts, or gets one line that names it: never a traceback or a huge allocation."""

import json
import random
import tracemalloc

import pytest

from tiny_models import build, build_llama2c
from tritforge.architectures.dimensions import Dimensions
from tritforge.convert.conversion import convert_file
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header

pytestmark = pytest.mark.filterwarnings("error")

SMALLEST = Dimensions(32, 64, 1, 2, 1, 16, 264)
ROUNDS = 80
EXTREMES = [b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0" * 4, b"\0\0\0\x80", b"\1", b"\x09", b"\x24", b"\n"]
ODD_VALUES = [None, True, 0, -1, 3, 0.5, 1e308, 10**40, "", "a\nb", "\ud800", [], [[]], [0], {}, {"type": []}]


def damaged_bytes(data, span, rng):
    """Cut the file, or change bytes within `span`."""
    at = rng.randrange(*span)
    patch = rng.choice([rng.choice(EXTREMES), rng.randbytes(1), bytes([data[at] ^ 1 << rng.randrange(8)])])
    return rng.choice(
        [data[:at], data[:at] + data[at + 1 :], *[data[:at] + patch + data[at + len(patch) :]] * 6]
    )


def damaged_json(text, rng):
    """Drop or replace one value at any depth."""
    root = node = json.loads(text)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not isinstance(node[key], dict | list) or not node[key] or rng.random() < 0.2:
            break
        node = node[key]
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)
    return json.dumps(root).encode()


@pytest.fixture(params=["plain", pytest.param("traced", marks=pytest.mark.slow)])
def fuzz(request):
    """Tracing the allocations takes several times as long as the conversions."""

    def run(source, path, damage, quant="i2_s"):
        output, original, rng = path.parent / "out" / "model.gguf", path.read_bytes(), random.Random(1)
        convert_file(source, output, quant=quant)
        messages = []
        if request.param == "traced":
            tracemalloc.start()
        for _ in range(ROUNDS):
            path.write_bytes(damage(original, rng))
            output.unlink(missing_ok=True)
            try:
                convert_file(source, output, quant=quant, embd_type="q4_0")
            except ModelError as error:
                messages.append(str(error))
        if request.param == "traced":
            assert tracemalloc.get_traced_memory()[1] < 16 << 20
        assert len(messages) > ROUNDS / 4
        assert [text for text in messages if str(source) not in text or not text.isprintable()] == []

    yield run
    tracemalloc.stop()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json"])
@pytest.mark.parametrize("structured", [True, False])
def test_json_files(fuzz, tmp_path, name, structured):
    scaling = {"rope_type": "linear", "factor": 2, "rope_theta": 1e4}
    build(tmp_path, "packed-multiply", dimensions=SMALLEST, shards=2, config={"rope_parameters": scaling})
    fuzz(
        tmp_path,
        tmp_path / name,
        damaged_json if structured else lambda data, rng: damaged_bytes(data, (0, len(data)), rng),
    )


@pytest.mark.parametrize("dialect", ["packed", "latent"])
def test_safetensors(fuzz, tmp_path, dialect):
    def damage(data, rng):
        end = 8 + int.from_bytes(data[:8], "little")
        if rng.random() < 0.5:
            return damaged_bytes(data, rng.choice([(0, 8), (8, end), (end, len(data))]), rng)
        header = damaged_json(data[8:end], rng)
        return len(header).to_bytes(8, "little") + header + data[end:]

    build(tmp_path, dialect, dimensions=SMALLEST)
    fuzz(tmp_path, tmp_path / "model.safetensors", damage)


@pytest.mark.parametrize("version", [0, 1])
def test_llama2c(fuzz, tmp_path, version):
    build_llama2c(tmp_path, version=version, dimensions=SMALLEST)
    fuzz(tmp_path, tmp_path / "model.bin", lambda data, rng: damaged_bytes(data, (0, 40), rng), "f16")


@pytest.mark.parametrize(("stored", "quant"), [("i2_s", "tq2_0"), ("q4_0", "i2_s")])
def test_gguf(fuzz, tmp_path, stored, quant):
    path = convert_file(build(tmp_path, dimensions=SMALLEST).folder, tmp_path / "x.gguf", quant=stored).path
    end = read_header(path).tensors[0].offset
    spans = [(0, 800), (end - 1200, end), (0, end), (end, path.stat().st_size)]
    fuzz(path, path, lambda data, rng: damaged_bytes(data, rng.choice(spans), rng), quant)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", b" " * (5 << 20)),
        ("config.json", b"[" * 100_000),
        ("model.safetensors", (1 << 40).to_bytes(8, "little")),
        ("model.safetensors", (100_000).to_bytes(8, "little") + b"[" * 100_000),
    ],
    ids=["large config", "deep config", "large header", "deep header"],
)
def test_limits(tmp_path, name, content):
    build(tmp_path, dimensions=SMALLEST)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"{name}.*(limit|deep)"):
        convert_file(tmp_path, tmp_path / "out.gguf", quant="i2_s")
