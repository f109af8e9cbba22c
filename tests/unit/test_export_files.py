"""What `export` writes, and what it leaves alone."""

import errno
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from random_ggufs import random_gguf
from tiny_models import TINY, build
from tritforge.architectures.dimensions import Dimensions
from tritforge.convert.conversion import convert_file
from tritforge.errors import ModelError
from tritforge.export.folder import check_replaceable, write_export
from tritforge.export.stock_file import plan_stock_file
from tritforge.formats import groups, i2s
from tritforge.formats.ggml_types import I2_S, I2_S_TAIL
from tritforge.formats.gguf_header import read_header
from tritforge.host.progress import SILENT


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return read_header(random_gguf(tmp_path_factory.mktemp("model") / "m.gguf", "trilm"))


def export(model, folder, commands="FROM ./model.gguf\n", meanwhile=None):
    planned = plan_stock_file(model, SILENT)
    if meanwhile:
        last = planned.tensors.pop()
        planned.tensors.append(replace(last, chunks=lambda: meanwhile() or last.chunks()))
    check_replaceable(folder)
    write_export(folder, planned, commands, SILENT)
    return read_header(folder / "model.gguf")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def weights(tensor):
    raw = np.fromfile(tensor.path, np.uint8, tensor.nbytes, offset=tensor.offset)
    if tensor.type_id == I2_S:
        return i2s.unpack(raw[:-I2_S_TAIL], *tensor.shape) * np.float16(i2s.scale_of(raw))
    rows = raw.reshape(*tensor.shape[:-1], -1)
    if encoding := groups.BY_TYPE_ID.get(tensor.type_id):
        return encoding.decode(rows, tensor.shape[-1])
    return gguf.dequantize(rows, gguf.GGMLQuantizationType(tensor.type_id))


@pytest.mark.parametrize(
    ("family", "quant", "width", "types"),
    [
        (None, "i2_s", 512, {"Q2_K"}),
        (None, "i2_s", 384, {"Q2_K", "Q4_0"}),
        (None, "i2_s", 260, {"Q2_K", "F16"}),
        (None, "q2_0", 512, {"Q2_K"}),
        ("trilm", "tq2_0", None, {"Q2_K"}),
        ("bitcpm", "tq1_0", None, {"Q2_K"}),
        ("ternary-bonsai", "ptq1_0", None, {"Q4_0"}),
        ("bonsai", "q1_0", None, {"Q1_0"}),
    ],
)
def test_the_weights_are_exact_in_the_smallest_type_that_ollama_imports(
    tmp_path, family, quant, width, types
):
    if family:
        source = read_header(random_gguf(tmp_path / "m.gguf", family, quant))
    else:
        checkpoint = build(tmp_path / "m", dimensions=Dimensions(256, width, 1, 4, 2, 64, TINY.vocab_size))
        source = read_header(convert_file(checkpoint.folder, tmp_path / "m.gguf", quant=quant).path)
    exported = export(source, tmp_path / "out")
    assert {t.type_name for t in exported.tensors if t.name.startswith("blk.") and len(t.shape) > 1} == types
    for before, after in zip(source.tensors, exported.tensors, strict=True):
        assert np.array_equal(weights(before), weights(after)), before.name


@pytest.mark.parametrize("name", ["model.gguf", "Modelfile"])
@pytest.mark.parametrize("after_an_export", [False, True])
def test_the_users_file_stays(tmp_path, model, name, after_an_export):
    if after_an_export:
        export(model, tmp_path)
    with (tmp_path / name).open("ab") as file:
        file.write(b"mine")
    before = contents(tmp_path)
    with pytest.raises(ModelError, match=f"{name} would be overwritten"):
        export(model, tmp_path)
    assert contents(tmp_path) == before


def test_a_file_that_appears_during_the_export_stays(tmp_path, model):
    with pytest.raises(ModelError, match="would be overwritten"):
        export(model, tmp_path, meanwhile=lambda: (tmp_path / "model.gguf").touch())
    assert contents(tmp_path) == {"model.gguf": b""}


@pytest.mark.posix
def test_a_link_is_the_users(tmp_path, model):
    (tmp_path / "model.gguf").symlink_to("on-an-unmounted-disk.gguf")
    with pytest.raises(ModelError, match="would be overwritten"):
        export(model, tmp_path)


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("during", ["model.gguf", "Modelfile"])
def test_a_full_disk_leaves_the_earlier_export_or_nothing(tmp_path, model, monkeypatch, during):
    export(model, tmp_path / "old")
    before = contents(tmp_path / "old")
    if during == "Modelfile":
        monkeypatch.setattr(Path, "write_bytes", full_disk)
    for folder in ("old", "new/below"):
        with pytest.raises(OSError, match="No space"):
            export(model, tmp_path / folder, "other", full_disk if during == "model.gguf" else None)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
    assert contents(tmp_path / "old") == before


def test_an_export_replaces_an_earlier_one_even_without_its_weights(tmp_path, model):
    export(model, tmp_path)
    other = read_header(random_gguf(tmp_path / "m.gguf", "bonsai"))
    assert export(other, tmp_path).architecture == "qwen3"
    (tmp_path / "model.gguf").unlink()
    assert export(model, tmp_path).architecture == "llama"
