"""Which edits outdate a converted file, and how it is made again."""

import os
import shutil

import pytest

from adapters import build_adapter
from damage import edit_in_place
from gguf_samples import republish, tensor_bytes
from tiny_models import build
from tritforge.architectures.dimensions import Dimensions
from tritforge.convert import provenance
from tritforge.convert.preparing import Conversion, prepare
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import BUNDLED_MODEL, Home
from tritforge.host.progress import SILENT
from tritforge.store.derived import adapter_file
from tritforge.store.last_model import Selection
from tritforge.store.staleness import is_stale, made_from

SMALL = Dimensions(256, 256, 1, 2, 1, 128, 264)


@pytest.fixture
def home(tmp_path):
    return Home.find(root=tmp_path / "home")


def set_up(source, conversion):
    _, quant, gguf = prepare(source, conversion, SILENT)
    return Selection(gguf.path, None, quant)


def set_up_again(home, selection):
    model, quant = made_from(home, selection)
    return set_up(model.path, Conversion(quant, reuse=True))


def test_an_edit_between_the_samples_is_noticed_and_a_copy_or_a_touch_is_none(home, tmp_path):
    folder = shutil.copytree(BUNDLED_MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("*.gguf"))
    selection, weights = set_up(folder, Conversion("i2_s")), folder / "model.safetensors"
    assert not is_stale(home, selection)
    os.utime(weights, (1, 1))
    assert not is_stale(home, selection)
    assert not is_stale(home, Selection(shutil.copytree(folder, tmp_path / "copy") / selection.path.name))

    edit_in_place(weights, weights.stat().st_size // 64 * 50 + 20_000, b"UUUU")
    assert provenance.changed_source(read_header(selection.path)) is None
    assert is_stale(home, selection)


def test_a_newer_converter_does_not_make_a_run_convert(home, tmp_path, monkeypatch):
    selection = set_up(build(tmp_path / "model", dimensions=SMALL).folder, Conversion("i2_s"))
    monkeypatch.setattr(provenance, "CONVERTER_VERSION", provenance.CONVERTER_VERSION + 1)
    assert not is_stale(home, selection)


def test_it_is_made_again_with_its_options_even_by_a_home_that_never_saw_it(home, tmp_path):
    folder, wanted = tmp_path / "model", Conversion("tl2", "q4_0", ternarize=True)
    selection = set_up(build(folder, "latent-unmarked", dimensions=SMALL).folder, wanted)
    for each in (folder, tmp_path / "fresh"):
        build(each, "latent-unmarked", dimensions=SMALL, seed=1)
    assert set_up(folder, Conversion(reuse=True)) == selection
    assert tensor_bytes(selection.path) == tensor_bytes(set_up(tmp_path / "fresh", wanted).path)
    assert not is_stale(home, selection)


@pytest.mark.parametrize("by_its_folder", [False, True])
def test_a_copy_of_a_published_file_follows_that_file(home, tmp_path, by_its_folder):
    published = tmp_path / "published/model.gguf"
    published.parent.mkdir()

    def publish(seed):
        folder = build(tmp_path / str(seed), dimensions=SMALL, seed=seed).folder
        republish(set_up(folder, Conversion("i2_s")).path, published)

    publish(1)
    selection = set_up(published.parent if by_its_folder else published, Conversion("tq2_0"))
    before = tensor_bytes(selection.path)
    assert not is_stale(home, selection)
    publish(2)
    assert is_stale(home, selection)
    assert set_up_again(home, selection) == selection
    assert tensor_bytes(selection.path) != before and not is_stale(home, selection)


def test_without_its_weights_a_file_runs_until_an_edit_needs_them(home, tmp_path):
    folder = build(tmp_path / "model", dimensions=SMALL).folder
    selection = set_up(folder, Conversion("i2_s"))
    (folder / "model.safetensors").unlink()
    assert not is_stale(home, selection)
    (folder / "chat_template.jinja").write_text("new", "utf-8")
    with pytest.raises(ModelError, match=r"chat_template.jinja has changed.*put the weights back"):
        is_stale(home, selection)


def test_an_adapter_with_the_same_sizes_and_times_is_converted_again(home, tmp_path):
    base = build(tmp_path / "model", "latent", dimensions=SMALL)
    model = read_header(set_up(base.folder, Conversion("i2_s")).path)
    weights = build_adapter(tmp_path / "adapter", base) / "adapter_model.safetensors"
    first = adapter_file(home, weights.parent, model, SILENT)
    before = tensor_bytes(first)
    assert adapter_file(home, weights.parent, model, SILENT) == first
    edit_in_place(weights, weights.stat().st_size - 4, bytes(4))
    assert tensor_bytes(adapter_file(home, weights.parent, model, SILENT)) != before
