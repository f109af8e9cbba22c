"""GGUF files from elsewhere: running them as they are, recognising foreign types, changing their type."""

import os
import struct
from dataclasses import replace

import gguf
import numpy as np
import pytest

from gguf_samples import Recorder, decoded, metadata, republish, tensor_bytes, tensor_types, write_gguf
from tiny_models import TINY, build
from tritforge.convert.conversion import convert_file, ensure_gguf
from tritforge.convert.model import open_model
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import TYPES
from tritforge.formats.gguf_header import read_header

M, K = 96, 1024


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = build(tmp_path_factory.mktemp("tiny")).folder
    return convert_file(folder, folder / "ours.gguf", quant="i2_s", embd_type="f16").path


def of_type(path, type_id, nbytes, shape=(M, K), count=2):
    tensors = {f"blk.{n}.ffn_up.weight": (shape, type_id, bytes(nbytes)) for n in range(count)}
    return write_gguf(path, "llama", {"llama.embedding_length": K, "llama.block_count": count}, tensors)


def test_the_header_is_read_as_the_gguf_package_reads_it(ours, tmp_path):
    path = convert_file(ours, tmp_path / "stock.gguf", quant="tq2_0").path
    reader = gguf.GGUFReader(path)
    fields = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    assert metadata(path) == fields
    assert [(t.name, t.shape, t.type_id, t.offset, t.nbytes) for t in read_header(path).tensors] == [
        (t.name, tuple(t.shape[::-1]), t.tensor_type, t.data_offset, t.n_bytes) for t in reader.tensors
    ]


def test_type_sizes_agree_with_the_gguf_package():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        if kind.name != "Q8_1":  # never stored, and the package has the size of an older layout
            assert TYPES[kind] == (kind.name, *sizes)


@pytest.mark.parametrize("kept", [0, 3, 20, 1000, 0.5, -1])
def test_a_truncated_file_is_named(ours, tmp_path, kept):
    data, path = ours.read_bytes(), tmp_path / "cut.gguf"
    path.write_bytes(data[: len(data) // 2 if kept == 0.5 else kept])
    with pytest.raises(ModelError, match=r"cut\.gguf is (not a GGUF|damaged: it is truncated)"):
        check_runnable(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"GGUF" + struct.pack(">I", 3), "little-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0), "limit"),
        (b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 8, 1 << 40), "strings"),
        (b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 9, 1), "type 9"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "holds no model"),
    ],
)
def test_other_content_is_explained(tmp_path, content, message):
    (tmp_path / "x.gguf").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        check_runnable(tmp_path / "x.gguf")


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("type_id", "nbytes", "name"),
    [(36, M * K // 4 + 32, "I2_S"), (39, M * K // 32 * 17, "MXFP4"), (42, M * K // 64 * 18, "Q2_0")],
)
def test_clashing_ids_run_under_their_usual_meaning(tmp_path, type_id, nbytes, name, count):
    header = check_runnable(of_type(tmp_path / "x.gguf", type_id, nbytes, count=count))
    assert {tensor.type_name for tensor in header.tensors} == {name}


@pytest.mark.parametrize(
    ("type_id", "nbytes", "message"),
    [
        (38, M * K // 4 + 32, "bitnet.cpp TL1 file.*-q tl1"),
        (39, 21536, "bitnet.cpp TL2 file.*-q tl2"),
        (42, 21536, "bitnet.cpp TL2 file.*-q tl2"),
        *((type_id, M * K // 256 * 42, rf"STQ1_0 \(id {type_id}\)") for type_id in (40, 42, 43)),
        (36, M * K // 32 * 18, "IQ4_NL_4_4"),
        (135, 4096, "id 135"),
        (36, M * K, "I2_S needs 24,608"),
    ],
)
def test_other_meanings_of_an_id_are_named(tmp_path, type_id, nbytes, message):
    of_type(tmp_path / "x.gguf", type_id, nbytes)
    with pytest.raises(ModelError, match=message):
        open_model(tmp_path)


def test_a_file_that_would_be_misread_is_not_converted(ours, tmp_path):
    odd = republish(ours, tmp_path / "odd.gguf")
    stored = {t.name: (t.shape, t.type_id, tensor_bytes(odd)[t.name]) for t in read_header(odd).tensors}
    keys = {key: value for key, value in metadata(odd).items() if key != "general.architecture"}
    stored["blk.0.ffn_up.weight"] = ((3, 172), 36, bytes(3 * 172 // 4 + 32))
    write_gguf(odd, read_header(odd).architecture, keys, stored)
    new = republish(ours, tmp_path / "new.gguf", changes={"tritforge.format_version": 2})
    for file, words in [(odd, "not whole blocks of I2_S"), (new, "newer tritforge")]:
        with pytest.raises(ModelError, match=words):
            convert_file(file, tmp_path / "copy.gguf", quant="tq2_0")


@pytest.mark.parametrize("architecture", ["llama", "bitnet", "bitnet-25", "bitnet-b1.58"])
@pytest.mark.parametrize("name", ["ggml-model-i2_s.gguf", "Model.GGUF"])
def test_a_published_file_runs_untouched_under_any_kernel(ours, tmp_path, architecture, name):
    path = republish(ours, tmp_path / name, architecture=architecture)
    (tmp_path / "config.json").write_text("{}", encoding="utf-8")
    os.utime(path, (1, 1))
    for source, quant in [(tmp_path, "i2_s"), (tmp_path, "tl1"), (path, "tl2")]:
        model, reporter = open_model(source), Recorder()
        prepared = ensure_gguf(model, tmp_path / f"ggml-model-{quant}.gguf", quant=quant, reporter=reporter)
        assert (prepared.path, prepared.converted, reporter.notes) == (path, False, [])
        assert (model.dimensions, model.tokenizer_folder) == (TINY, None)
    assert (path.stat().st_mtime, len(list(tmp_path.iterdir()))) == (1, 2)


def test_the_type_asked_for_chooses_among_a_folder_s_files(ours, tmp_path):
    def chosen(quant):
        output = tmp_path / f"ggml-model-{quant}.gguf"
        return ensure_gguf(open_model(tmp_path), output, quant=quant, reporter=reporter).path.name

    reporter = Recorder()
    republish(ours, tmp_path / "ternary.gguf")
    of_type(tmp_path / "ggml-model-tl2.gguf", 39, 21536)
    of_type(tmp_path / "half.gguf", 1, M * K * 2)
    assert [chosen("tl2"), chosen("f16")] == ["ternary.gguf", "half.gguf"]
    assert "ggml-model-tl2.gguf is a bitnet.cpp TL2 file" in reporter.warnings[0]
    with pytest.raises(ModelError, match="several models"):
        chosen("q4_0")


def test_a_stock_file_of_any_architecture_simply_runs(tmp_path):
    values = {"mamba.embedding_length": K, "mamba.block_count": 2, "mamba.attention.head_count": [0, 8]}
    path = write_gguf(
        tmp_path / "x.bin", "mamba", values, {"blk.0.w": ((M, K), 12, bytes(M * K // 256 * 144))}
    )
    reporter = Recorder()
    assert ensure_gguf(open_model(path), tmp_path / "out.gguf", quant="i2_s", reporter=reporter).path == path
    assert "does not hold i2_s" in reporter.notes[0]


def test_an_older_bonsai_file_answers_to_the_type_in_its_name(tmp_path):
    values = {"mamba.embedding_length": K, "mamba.block_count": 2, "mamba.attention.head_count": 8}
    tensors = {"blk.0.w": ((M, K), 42, bytes(M * K // 128 * 34))}
    path, reporter = write_gguf(tmp_path / "x-Q2_0.gguf", "mamba", values, tensors), Recorder()
    ensure_gguf(open_model(path), tmp_path / "out.gguf", quant="q2_0", reporter=reporter)
    assert reporter.notes == ["x-Q2_0.gguf holds PQ2_0 weights, and runs as it is, with no copy."]


@pytest.mark.parametrize("inner", [512, 576, 172])
def test_between_i2s_and_tq2_0(tmp_path, inner):
    build(
        tmp_path, "packed-multiply", dimensions=replace(TINY, intermediate_size=inner)
    )  # scales fit float16

    def converted(source, name, quant):
        return convert_file(source, tmp_path / f"{name}.gguf", quant=quant).path

    def but_the_source(path):
        return tensor_bytes(path), metadata(path) | dict.fromkeys(
            f"tritforge.{key}" for key in ("source", "recipe", "checksum")
        )

    tl2, tq2 = converted(tmp_path, "tl2", "tl2"), converted(tmp_path, "tq2", "tq2_0")
    assert but_the_source(converted(tl2, "there", "tq2_0")) == but_the_source(tq2)
    assert but_the_source(converted(tq2, "back", "tl2")) == but_the_source(tl2)


@pytest.mark.parametrize("name", ["falcon_e", "falcon3"])
def test_a_falcon_export_gets_a_pre_tokenizer_that_stock_llama_cpp_has(ours, tmp_path, name):
    source = republish(ours, tmp_path / "falcon.gguf", changes={"tokenizer.ggml.pre": name})
    exported = metadata(convert_file(source, tmp_path / "stock.gguf", quant="tq2_0").path)
    assert exported["tokenizer.tritforge.pre"] == name
    for quant, written in [("tq2_0", "falcon"), ("q4_0", "falcon"), ("tl1", name)]:
        assert (
            metadata(convert_file(source, tmp_path / quant, quant=quant).path)["tokenizer.ggml.pre"]
            == written
        )


def test_a_copy_with_smaller_embeddings_still_counts_as_published(ours, tmp_path):
    source = republish(ours, tmp_path / "published.gguf")
    copy = convert_file(source, tmp_path / "small.gguf", quant="i2_s", embd_type="q8_0").path
    assert tensor_types(copy) == tensor_types(source) | {"token_embd.weight": "Q8_0", "output.weight": "Q8_0"}
    np.testing.assert_allclose(decoded(copy)["output.weight"], decoded(source)["output.weight"], atol=0.003)
    assert "tritforge.format_version" not in metadata(copy)


def test_sources_that_cannot_be_converted(ours, tmp_path):
    floats = convert_file(build(tmp_path / "float", "float").folder, tmp_path / "f16.gguf", quant="f16").path
    code3 = republish(ours, tmp_path / "code3.gguf")
    with code3.open("r+b") as file:
        file.seek(read_header(code3).tensors[-1].offset)
        file.write(b"\xff")
    for source, quant, message in [
        (floats, "i2_s", "not ternary"),
        (floats, "tq2_0", "not ternary"),
        (code3, "tq2_0", "code 3"),
        (republish(ours, tmp_path / "qwen.gguf", architecture="qwen3"), "tq2_0", "qwen3"),
        (republish(ours, tmp_path / "first.gguf", architecture="bitnet-25"), "tq2_0", "wrongly"),
    ]:
        with pytest.raises(ModelError, match=message):
            convert_file(source, tmp_path / "out.gguf", quant=quant)
    assert not list(tmp_path.glob("out*"))
    with pytest.raises(ModelError, match="source itself"):
        convert_file(floats, floats, quant="tq2_0")
