"""A home of release 0c233a3 keeps its models, with nothing converted or downloaded again."""

import json
import shutil

import pytest

from damage import edit_in_place
from tritforge.convert.preparing import Conversion, prepare
from tritforge.convert.recipe import sample_files
from tritforge.errors import DownloadError
from tritforge.host.paths import ROOT, Home
from tritforge.host.progress import SILENT
from tritforge.store.hub import RECEIPT
from tritforge.store.last_model import Selection, recall
from tritforge.store.naming import on_hub
from tritforge.store.removing import remove_model
from tritforge.store.sources import find_selection, obtain
from tritforge.store.staleness import is_stale

REPO, WEIGHTS = "acme/small", "model.safetensors"


@pytest.fixture
def home(tmp_path):
    return Home.find(root=shutil.copytree(ROOT / "tests/support/released/home-0.1", tmp_path / "home"))


def publish(hub, folder):
    """As the hub had it then."""
    receipt = json.loads((folder / RECEIPT).read_bytes())
    files = {name: (folder / name).read_bytes() for name in receipt["wanted"]}
    hub.revisions[REPO, "main"] = hub.revisions[REPO, receipt["commit"]] = (receipt["commit"], files)
    return files


def enlarge(folder):
    """Weights too large for samples to cover, with the receipt that the release would have written."""
    receipt, weights = json.loads((folder / RECEIPT).read_bytes()), folder / WEIGHTS
    weights.write_bytes(weights.read_bytes().ljust(4_000_000, b"U"))
    receipt["sizes"][WEIGHTS] = 4_000_000
    receipt["samples"] |= sample_files(folder, [weights])
    (folder / RECEIPT).write_text(json.dumps(receipt), "utf-8")


def test_its_default_model_is_current_until_its_checkpoint_is_edited(home, hub):
    folder, model = home.models / "small", on_hub(home, REPO)
    publish(hub, folder)
    assert (
        recall(home) == find_selection(model, None) == Selection(folder / "ggml-model-tl2.gguf", None, "tl2")
    )
    assert not is_stale(home, recall(home)) and not hub.requests
    assert not prepare(obtain(model, SILENT, refresh=True), Conversion("tl2", "f16"), SILENT)[2].converted
    assert not hub.fetched()
    edit_in_place(folder / WEIGHTS, 80_000)
    assert is_stale(home, recall(home))


def test_it_is_removed_without_the_hub(home, hub):
    remove_model(home, home.models / "small")
    assert not (home.models / "small").exists() and not hub.requests


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_file_that_was_only_sampled_goes_only_on_the_hubs_word(home, hub, is_edited):
    folder = home.models / "small"
    enlarge(folder)
    files = publish(hub, folder)
    if is_edited:
        edit_in_place(folder / WEIGHTS, 3_020_000)
        hub.publish(REPO, files | {WEIGHTS: b"newer"})
        with pytest.raises(DownloadError, match="has been edited"):
            obtain(on_hub(home, REPO), SILENT, refresh=True)
    hub.faults[WEIGHTS] = (403, "")
    assert remove_model(home, folder).unchecked == [folder / WEIGHTS]
    hub.faults.clear()
    remove_model(home, folder)
    assert (folder / WEIGHTS).exists() == is_edited


def test_an_update_that_it_left_unfinished_is_finished(home, hub):
    folder = home.models / "small"
    files = publish(hub, folder)
    newer = files[WEIGHTS][:-4] + b"next"
    hub.publish(REPO, files | {WEIGHTS: newer})
    receipt = json.loads((folder / RECEIPT).read_bytes()) | {"commit": hub.revisions[REPO, "main"][0]}
    receipt["samples"][WEIGHTS] = "of the newer weights"
    (folder / RECEIPT).write_text(json.dumps(receipt), "utf-8")
    assert (obtain(on_hub(home, REPO), SILENT, refresh=True) / WEIGHTS).read_bytes() == newer
