"""Downloads are checked, resumed and updated, and nothing but what is known to be ours is deleted."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

from damage import edit_in_place
from gguf_samples import Recorder
from tiny_models import build
from tritforge.checkpoint.safetensors import read_safetensors
from tritforge.convert.preparing import Conversion, prepare
from tritforge.errors import DownloadError, ModelError
from tritforge.host.files import own_partial
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.store import hub_client
from tritforge.store.hub import RECEIPT
from tritforge.store.last_model import Selection
from tritforge.store.naming import on_hub
from tritforge.store.partials import note_folder
from tritforge.store.removing import remove_model
from tritforge.store.sources import obtain
from tritforge.store.staleness import is_stale
from tritforge.upkeep.cleaning import find_disposable

REPO, SHARD = "acme/tiny", "model-00002-of-00002.safetensors"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(hub_client, "_PAUSES", (0, 0))
    return Home.find(root=tmp_path / "home")


def pull(home, reporter=SILENT):
    return obtain(on_hub(home, REPO), reporter, refresh=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != RECEIPT}


def zeroed(data):
    return data[:100] + bytes(len(data[100:4196])) + data[4196:]


@pytest.mark.parametrize("lists_hashes", [True, False])
@pytest.mark.parametrize("name", [SHARD, "tokenizer.json"])
def test_a_file_that_is_damaged_in_transit_is_never_kept(hub, files, home, name, lists_hashes):
    hub.in_transit[name], hub.lists_sizes = zeroed, lists_hashes
    with pytest.raises(DownloadError, match=f"{name} of {REPO} arrived damaged.*hub's hash"):
        pull(home)
    assert not (home.models / "tiny" / name).exists()
    hub.in_transit.clear()
    reporter = Recorder()
    assert (contents(pull(home, reporter)), reporter.notes) == (files, [])


def test_a_damaged_file_in_the_hubs_cache_is_downloaded_instead(hub, files, home, monkeypatch):
    for name in files:
        cached = hf_hub_download(REPO, name, endpoint=hub.endpoint)
        if name == SHARD:
            edit_in_place(Path(cached), 5000)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(DownloadError, match="damaged in the hub's cache"):
            pull(home)
    assert contents(pull(home)) == files


def test_zeros_that_the_hub_vouches_for_are_no_damage(hub, home, tmp_path):
    source = build(tmp_path / "source", "float").folder
    weights = source / "model.safetensors"
    edit_in_place(weights, read_safetensors(weights)["lm_head.weight"].offset + 778, bytes(20_000))
    with pytest.raises(ModelError, match="has zeros"):
        prepare(source, Conversion("f16"), SILENT)
    hub.publish(REPO, contents(source))
    assert prepare(pull(home), Conversion("f16"), SILENT)[2].converted


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_download_goes_on_where_it_stopped(hub, files, home, takes_ranges):
    allowed = iter([30_000])
    hub.in_transit[SHARD], hub.takes_ranges = lambda data: data[: next(allowed, 0)], True
    with pytest.raises(DownloadError, match="cannot download"):
        pull(home)
    hub.in_transit.clear()
    hub.starts.clear()
    hub.takes_ranges, reporter = takes_ranges, Recorder()
    assert contents(pull(home, reporter)) == files
    assert (hub.starts, reporter.notes) == ([30_000 if takes_ranges else 0], [])


def test_a_cut_connection_is_taken_up_and_a_huge_file_comes_in_ranges(hub, files, home, monkeypatch):
    hub.in_transit[SHARD] = lambda data: data[:20_000]
    monkeypatch.setattr(hub_client, "_MOST_REQUEST_BYTES", 50_000)
    assert contents(pull(home)) == files
    assert {20_000, 50_000} < set(hub.starts)


@pytest.mark.parametrize("gives_hashes", [True, False])
def test_an_update_that_is_stopped_at_any_step_is_finished(hub, files, home, monkeypatch, gives_hashes):
    first = files | {"added_tokens.json": b"{}"}
    second = files | {SHARD: files[SHARD][:-4] + b"next", "generation_config.json": b"{ }"}
    hub.gives_hashes, steps_left = gives_hashes, -1

    def step(function):
        def stoppable(path, *rest, **options):
            nonlocal steps_left
            if not (function.__name__ == "unlink" and path.suffix == ".partial"):
                steps_left -= 1
                if steps_left == -1:
                    raise KeyboardInterrupt
            return function(path, *rest, **options)

        return stoppable

    hub.publish(REPO, first)
    folder = pull(home)
    before = shutil.copytree(folder, home.root / "before")
    hub.publish(REPO, second)
    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, step(getattr(Path, name)))
    for stop_at in itertools.count():
        shutil.rmtree(folder)
        shutil.copytree(before, folder)
        steps_left = stop_at
        try:
            pull(home)
            break
        except KeyboardInterrupt:
            if (folder / SHARD).read_bytes() == second[SHARD] or (folder / "generation_config.json").exists():
                assert is_stale(home, Selection(folder / "any.gguf"))
            hub.requests.clear()
            assert contents(pull(home)) == second
            assert not gives_hashes or not hub.fetched()
    assert stop_at >= 5 and contents(folder) == second


@pytest.mark.parametrize("gives_hashes", [True, False])
def test_four_edited_bytes_save_a_large_file_from_pull_and_rm(hub, files, home, gives_hashes):
    large = files | {SHARD: files[SHARD].ljust(4_000_000, b"U")}
    hub.gives_hashes = gives_hashes
    hub.publish(REPO, large)
    folder, reporter = pull(home), Recorder()
    edit_in_place(folder / SHARD, 3_020_000)
    edited = (folder / SHARD).read_bytes()
    if gives_hashes:
        pull(home, reporter)
        assert "differs from the hub's" in reporter.warnings[0] and not reporter.notes
    hub.publish(REPO, files)
    with pytest.raises(DownloadError, match="has been edited"):
        pull(home)
    remove_model(home, folder)
    assert contents(folder) == {SHARD: edited}


def test_a_converted_file_that_was_edited_is_not_removed(hub, home):
    folder = pull(home)
    edited, _ = (prepare(folder, Conversion(quant), SILENT)[2].path for quant in ("i2_s", "tl2"))
    edit_in_place(edited, edited.stat().st_size - 5000, b"UUUU")
    remove_model(home, folder)
    assert list(folder.iterdir()) == [edited]


def test_our_partial_files_go_with_rm_and_clean(hub, home, tmp_path):
    downloaded, own = pull(home), build(tmp_path / "own").folder
    note_folder(home, own)
    abandoned = own / "ggml-model-tl1.gguf.0123abcd.partial"
    ours = [downloaded / abandoned.name, own_partial(own / "ggml-model-i2_s.gguf"), abandoned]
    others = [downloaded / "thesis.0123abcd.partial", own / "ggml-model-tl2.gguf.0123abcd.partial"]
    for file in ours + others:
        file.write_bytes(b"half")
    os.utime(abandoned, (1, 1))
    assert {item.path for item in find_disposable(home) if item.path.suffix == ".partial"} == set(ours)
    for folder in (downloaded, own):
        remove_model(home, folder)
    assert [file for file in ours + others if file.exists()] == others
