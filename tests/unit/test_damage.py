"""A damaged checkpoint or file is noticed, and what is only unusual is not taken for damage."""

import os
import shutil

import numpy as np
import pytest

from gguf_samples import Recorder, decoded, metadata, republish, split, tensor_bytes, with_arm_layout
from tiny_models import build
from tritforge.architectures.dimensions import Dimensions
from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.holes import refuse_holes
from tritforge.checkpoint.safetensors import read_safetensors
from tritforge.convert.conversion import convert_file
from tritforge.convert.mending import ensure_sound
from tritforge.convert.recipe import changed_source
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.formats import i2s
from tritforge.formats.gguf_header import read_header
from tritforge.host.files import replacing
from tritforge.host.locking import locked

SMALL = Dimensions(128, 256, 1, 2, 1, 64, 264)
UP, TABLE = "model.layers.0.mlp.up_proj.weight", "lm_head.weight"


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def converted(folder, quant="i2_s", **options):
    return convert_file(folder, folder / f"ggml-model-{quant}.gguf", quant=quant, **options).path


@pytest.fixture
def file(tmp_path):
    return converted(build(tmp_path / "model", dimensions=SMALL).folder, embd_type="f16")


@pytest.mark.parametrize(
    ("dialect", "name", "skip", "length"),
    [
        ("packed", UP, 777, 2000),
        ("packed", TABLE, 778, 2000),
        ("packed", "model.norm.weight", 0, 256),
        ("latent", UP, 778, 2000),
        ("float", "model.embed_tokens.weight", 30_100, 9000),
        ("ternary-floats", "model.layers.0.mlp.down_proj.weight", 60_100, 65_536 - 60_100),
    ],
)
def test_the_zeros_of_an_unfinished_download_are_refused(tmp_path, dialect, name, skip, length):
    weights = build(tmp_path, dialect, dimensions=SMALL).folder / "model.safetensors"
    overwrite(weights, read_safetensors(weights)[name].offset + skip, bytes(length))
    with pytest.raises(ModelError, match=f"{name} in {weights} has zeros"):
        converted(tmp_path, "f16")
    assert not list(tmp_path.glob("*.gguf*"))


@pytest.mark.parametrize("dialect", ["float", "ternary-floats"])
def test_padding_dead_rows_and_a_silenced_projection_are_no_damage(tmp_path, dialect):
    def edit(tensors):
        tensors[TABLE][-20:] = tensors[UP][40:90] = 0
        tensors["model.layers.0.self_attn.o_proj.weight"].fill(0)
        tensors["model.layers.0.mlp.down_proj.weight"][:, -32:] = 0
        tensors["model.layers.0.mlp.down_proj.weight"][-8:] = 0

    refuse_holes(read_checkpoint(build(tmp_path, dialect, dimensions=SMALL, edit=edit).folder))


@pytest.mark.parametrize("difference", [{"config": {"rope_theta": 20000.0}}, {"seed": 1}], ids=str)
def test_sources_with_equal_sizes_and_times_are_told_apart(tmp_path, difference):
    for name, options in (("a", {}), ("b", difference)):
        for path in build(tmp_path / name, dimensions=SMALL, **options).folder.iterdir():
            os.utime(path, (1, 1))
        assert convert_file(tmp_path / name, tmp_path / "out.gguf", quant="i2_s").converted


def test_two_homes_write_partial_files_of_their_own(tmp_path):
    def partial_name(home):
        with locked(tmp_path / home / "lock", pytest.fail), replacing(tmp_path / "x.gguf") as partial:
            partial.touch()
        return partial.name

    assert partial_name("a") == partial_name("a") != partial_name("b")


@pytest.mark.parametrize("place", ["signature", "key", "value", "embeddings", "codes"])
def test_one_changed_byte_anywhere_is_mended_with_the_same_options(file, place):
    whole, header = file.read_bytes(), read_header(file)
    offset = {
        "signature": 0,
        "key": whole.index(b"llama.block_count"),
        "value": whole.index(b"rope.freq_base") + 20,
        "embeddings": header.tensors[0].offset + 9,
        "codes": header.tensors[-1].offset + 9,
    }[place]
    assert not ensure_sound(file, Recorder())
    overwrite(file, offset, b"\x55" if whole[offset] != 0x55 else b"\x54")
    damaged = file.read_bytes()
    assert ensure_sound(file, Recorder())
    assert file.read_bytes() == whole or place == "signature"  # which hides the options too
    assert check_runnable(file) and file.with_suffix(".old.gguf").read_bytes() == damaged


def test_without_its_checkpoint_a_changed_file_gets_a_warning_and_a_damaged_one_is_refused(file, tmp_path):
    alone, reporter = shutil.copy(file, tmp_path / "alone.gguf"), Recorder()
    overwrite(alone, read_header(alone).tensors[0].offset, b"edit")
    assert not ensure_sound(alone, reporter)
    assert "has changed since it was written" in reporter.warnings[0]

    last = read_header(republish(file, alone)).tensors[-1]
    for offset, data, fault in [
        (0, bytes(1024), "a run of zero bytes"),
        (last.nbytes - 32, np.float32(-1).tobytes(), "the scale -1"),
        (last.nbytes - 32, bytes(4), "the scale 0"),
        (0, b"\xff", "the unused code 3"),
    ]:
        overwrite(alone, last.offset + offset, data)
        with pytest.raises(ModelError, match=f"{last.name} holds {fault}"):
            ensure_sound(alone, reporter)


def test_another_programs_copy_is_not_held_to_our_checksum(file, tmp_path):
    key, reporter = "tritforge.checksum", Recorder()
    assert not ensure_sound(
        republish(file, tmp_path / "copy.gguf", changes={key: metadata(file)[key]}), reporter
    )
    assert not reporter.warnings


def test_an_edited_source_is_noticed_and_a_touched_or_deleted_one_is_not(file):
    header, folder = read_header(file), file.parent
    os.utime(folder / "model.safetensors", (1, 1))
    assert changed_source(header) is None
    for name in ("chat_template.jinja", "additional_chat_templates/tool_use.jinja", "adapter_config.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}", "utf-8")
        assert changed_source(header) == folder / name
        (folder / name).unlink()
    build(folder, dimensions=SMALL, seed=1)
    assert changed_source(header) == folder / "model.safetensors"
    (folder / "model.safetensors").unlink()
    assert changed_source(header) is None


def test_a_split_file_is_the_whole_model(file, tmp_path):
    first, second = split(file, tmp_path / "m")
    for part in (first, second):
        header = check_runnable(part)
        assert (header.path, header.files, header.has_i2s) == (first, [first, second], True)
    joined = convert_file(first, tmp_path / "joined.gguf", quant="i2_s").path
    assert tensor_bytes(joined) == tensor_bytes(file)
    assert "split.count" not in metadata(joined)

    renamed = second.rename(tmp_path / "other.gguf")
    with pytest.raises(ModelError, match=f"{second} is missing"):
        check_runnable(first)
    with pytest.raises(ModelError, match="one part of a split model"):
        check_runnable(renamed)


def test_the_arm_layout_is_read_when_it_is_asked_for(file, tmp_path):
    packed = np.full(32, 0x55, np.uint8)
    packed[[0, 1, 16, 17]] = 0x91, 0x11, 0x59, 0x95
    weights = i2s.unpack(packed, 1, 128, i2s.ARM_BLOCK)[0]
    assert {int(at): int(weights[at]) for at in weights.nonzero()[0]} == {
        0: 1,
        1: -1,
        32: -1,
        33: -1,
        65: 1,
        96: 1,
    }

    arm = with_arm_layout(file, tmp_path / "arm.gguf")
    read = convert_file(arm, tmp_path / "read.gguf", quant="i2_s", arm_layout=True).path
    np.testing.assert_equal(decoded(read), decoded(file))
    with pytest.raises(ModelError, match="only an I2_S GGUF file"):
        converted(file.parent, arm_layout=True)


@pytest.mark.parametrize("layers", [0, 600])
def test_a_count_of_layers_that_the_engine_cannot_hold_is_refused(file, tmp_path, layers):
    with pytest.raises(ModelError, match=rf"{layers} layers, and llama\.cpp runs from 1 to 512"):
        check_runnable(republish(file, tmp_path / "deep.gguf", changes={"llama.block_count": layers}))
