"""A damaged checkpoint or file is noticed, and what is only unusual is not taken for damage."""

import os
import shutil

import numpy as np
import pytest

from gguf_samples import (
    Recorder,
    decoded,
    metadata,
    republish,
    split,
    tensor_bytes,
    with_arm_layout,
    write_gguf,
)
from tiny_models import build
from tritforge.architectures.dimensions import Dimensions
from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.holes import refuse_holes
from tritforge.checkpoint.safetensors import read_safetensors
from tritforge.convert.checksum import check_sound
from tritforge.convert.conversion import convert_file
from tritforge.convert.preparing import Conversion, check_file, prepare
from tritforge.convert.recipe import changed_source, set_up_again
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
        ("packed", TABLE, 778, 20_000),
        ("packed", "model.norm.weight", 0, 256),
        ("latent", UP, 778, 20_000),
        ("float", "model.embed_tokens.weight", 30_100, 20_000),
        ("ternary-floats", "model.layers.0.mlp.down_proj.weight", 40_100, 65_536 - 40_100),
        ("ternary-floats", UP, 2_700, 20_000),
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
        tensors[TABLE][-20:] = tensors[UP][40:190] = 0
        tensors["model.layers.0.self_attn.o_proj.weight"].fill(0)
        tensors["model.layers.0.mlp.down_proj.weight"][:, -32:] = 0
        tensors["model.layers.0.mlp.down_proj.weight"][-40:] = 0
        pruned = tensors["model.layers.0.mlp.gate_proj.weight"]
        pruned[np.random.default_rng(0).random((16, 8)).repeat(16, 0).repeat(16, 1) < 0.5] = pruned[
            96:176
        ] = 0
        # Rows that were never used decay until they underflow, each weight keeping its sign.
        decayed = tensors["model.embed_tokens.weight"] * np.float32([1] * 164 + [1e-7] * 100)[:, None]
        tensors["model.embed_tokens.weight"] = decayed.astype(np.float16)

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
def test_one_changed_byte_anywhere_is_noticed_and_converted_again(file, place):
    whole, header = file.read_bytes(), read_header(file)
    offset = {
        "signature": 0,
        "key": whole.index(b"llama.block_count"),
        "value": whole.index(b"rope.freq_base") + 20,
        "embeddings": header.tensors[0].offset + 9,
        "codes": header.tensors[-1].offset + 9,
    }[place]
    check_sound(header)
    overwrite(file, offset, b"\x55" if whole[offset] != 0x55 else b"\x54")
    damaged = file.read_bytes()
    with pytest.raises(
        ModelError, match="not a GGUF" if place == "signature" else "-q i2_s --embd-type f16`"
    ):
        check_sound(read_header(file))
    converted(file.parent, embd_type="f16")
    assert (file.read_bytes(), file.with_suffix(".old.gguf").read_bytes()) == (whole, damaged)


def test_a_file_that_was_edited_and_is_named_runs_as_it_is(file):
    overwrite(file, file.read_bytes().index(b"context_length") + 18, b"\x01")
    edited, reporter = file.read_bytes(), Recorder()
    for source, wanted in ((file, Conversion("i2_s")), (file.parent, Conversion(reuse=True))):
        assert prepare(source, wanted, reporter)[2].path == file
    assert (file.read_bytes(), len(reporter.warnings)) == (edited, 2)


def test_a_foreign_file_is_not_taken_for_a_conversion_by_its_name(tmp_path):
    folder = build(tmp_path, dimensions=SMALL).folder
    write_gguf(folder / "ggml-model-tl1.gguf", "llama", {}, {"blk.0.w": ((4, 128), 38, bytes(160))})
    assert prepare(folder, Conversion(reuse=True), Recorder())[2].path.name == "ggml-model-i2_s.gguf"


def test_a_file_with_no_recipe_is_made_again_as_it_was(tmp_path):
    ours = converted(
        build(tmp_path, "latent-unmarked", dimensions=SMALL).folder, ternarize=True, embd_type="f16"
    )
    assert set_up_again(read_header(republish(ours, ours))).endswith("-q i2_s --embd-type f16 --ternarize`")


def test_a_good_file_that_another_home_wrote_meanwhile_is_no_damage(tmp_path):
    class Overtaken(Recorder):
        def step(self, title):
            with locked(tmp_path / "other home", pytest.fail):
                converted(tmp_path)
            return super().step(title)

    reporter = Overtaken()
    converted(build(tmp_path, dimensions=SMALL).folder, reporter=reporter)
    assert (reporter.warnings, len(list(tmp_path.glob("*.gguf")))) == ([], 1)


def test_without_its_checkpoint_a_changed_file_gets_a_warning_and_a_damaged_one_is_refused(file, tmp_path):
    alone, reporter = shutil.copy(file, tmp_path / "alone.gguf"), Recorder()
    overwrite(alone, read_header(alone).tensors[0].offset, b"edit")
    check_file(alone, reporter)
    assert "has changed since it was written" in reporter.warnings[0]

    table = read_header(republish(file, alone)).tensors[1]
    overwrite(alone, table.offset + 1100, bytes(20_000))
    with pytest.raises(ModelError, match=f"{table.name} holds a run of zero bytes; delete it"):
        check_file(alone, reporter)

    last = read_header(republish(file, alone)).tensors[-1]
    for offset, data, fault in [
        (0, bytes(1024), "a run of zero bytes"),
        (last.nbytes - 32, np.float32(-1).tobytes(), "the scale -1"),
        (last.nbytes - 32, bytes(4), "the scale 0"),
        (0, b"\xff", "the unused code 3"),
    ]:
        overwrite(alone, last.offset + offset, data)
        with pytest.raises(ModelError, match=f"{last.name} holds {fault}"):
            check_file(alone, reporter)


def test_another_programs_copy_is_not_held_to_our_checksum(file, tmp_path):
    key, reporter = "tritforge.checksum", Recorder()
    check_file(republish(file, tmp_path / "copy.gguf", changes={key: metadata(file)[key]}), reporter)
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
    (folder / "chat_template.jinja").write_text("{}", "utf-8")
    assert changed_source(header) == folder / "chat_template.jinja"
    (folder / "chat_template.jinja").unlink()
    build(folder, dimensions=SMALL, shards=2)
    assert changed_source(header)


def test_a_file_in_a_hub_cache_knows_its_snapshot(tmp_path):
    snapshot = build(tmp_path / "snapshots/abc", dimensions=SMALL).folder
    (tmp_path / "blobs").mkdir()
    header = read_header(converted(tmp_path))
    assert changed_source(header) is None
    (snapshot / "chat_template.jinja").write_text("{}", "utf-8")
    assert changed_source(header) == snapshot / "chat_template.jinja"
    assert f"-md {tmp_path} -q i2_s" in set_up_again(header)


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
