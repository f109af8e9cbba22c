"""Downloads, against a mock hub on the loopback interface."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_hub_download

from gguf_samples import Recorder
from mock_hub import Handler
from tiny_models import build
from tritforge.errors import DownloadError, ModelError, TritforgeError
from tritforge.store.hub import RECEIPT, check_finished, download

REPO = "acme/tiny"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.mark.parametrize("lists_sizes", [True, False])
def test_only_the_needed_files_come_and_only_the_reporter_hears(hub, files, tmp_path, capfd, lists_sizes):
    clutter = [
        "README.md",
        "pytorch_model.bin",
        "modeling.py",
        "onnx/model.safetensors",
        "../x.safetensors",
        "a.gguf",
    ]
    hub.publish(REPO, files | dict.fromkeys(clutter, b"clutter"))
    hub.lists_sizes, reporter = lists_sizes, Recorder()
    folder = download(REPO, tmp_path / "a modèle", reporter=reporter)
    assert (folder, contents(folder)) == (tmp_path / "a modèle", files)
    total = sum(map(len, files.values()))
    assert (reporter.progress[-1], sorted(reporter.progress)) == ((total, total), reporter.progress)
    assert len(reporter.progress) > len(files)
    assert capfd.readouterr() == ("", "")


def test_a_finished_download_needs_no_network(hub, tmp_path):
    folder = download(REPO, tmp_path / "tiny")
    hub.requests.clear()
    assert (download(REPO, folder, revision="main"), hub.requests) == (folder, [])


def test_an_interrupted_download_is_refused_then_finished_at_the_same_commit(hub, files, tmp_path):
    folder, last = tmp_path / "tiny", "model-00002-of-00002.safetensors"
    hub.faults[last] = (400, "")
    with pytest.raises(DownloadError):
        download(REPO, folder)
    with pytest.raises(ModelError, match=f"unfinished: {last} is missing.*-hr {REPO}"):
        check_finished(folder)

    leftover = folder / ".cache" / "huggingface" / "download" / "killed.incomplete"
    leftover.parent.mkdir(parents=True)
    leftover.write_bytes(b"half")
    hub.publish(REPO, dict.fromkeys(files, b"a newer commit"))
    hub.faults.clear()
    hub.requests.clear()
    assert contents(download(REPO, folder)) == files
    assert (hub.fetched(), leftover.exists()) == ([last], False)


def test_repositories_revisions_and_the_user_s_files_never_mix(hub, files, tmp_path):
    sources = [(REPO, "main"), ("other/tiny", "main"), (REPO, "refs/pr/1")]
    for repo, revision in sources:
        hub.publish(repo, files | {"chat_template.jinja": f"{repo} {revision}".encode()}, revision)
    for _ in range(2):
        folders = [download(repo, tmp_path / "tiny", revision=revision) for repo, revision in sources]
        assert [(f / "chat_template.jinja").read_text() for f in folders] == [" ".join(s) for s in sources]

    mine, reporter = build(tmp_path / "mine", seed=5).folder, Recorder()
    before = contents(mine)
    folder = download(REPO, mine, reporter=reporter)
    assert folder != mine
    assert (contents(mine), str(folder) in reporter.notes[0]) == (before, True)


def test_one_gguf_is_chosen_by_type(hub, tmp_path):
    split = ["m-f16-00001-of-00002.gguf", "m-f16-00002-of-00002.gguf"]
    listing = ["config.json", "ggml-model-i2_s.gguf", "m.Q8_0.gguf", "m-bf16.gguf", *split]
    hub.publish("acme/GGUF", dict.fromkeys(listing, b"GGUF"))
    for quant, expected in [
        ("tl2", ["ggml-model-i2_s.gguf"]),
        ("i2_s", []),
        ("q8_0", ["m.Q8_0.gguf"]),
        ("f16", split),
    ]:
        hub.requests.clear()
        download("acme/GGUF", tmp_path / "gguf", quant=quant)
        assert hub.fetched() == expected
    with pytest.raises(DownloadError, match="4 GGUF files"):
        download("acme/GGUF", tmp_path / "gguf", quant="q4_0")


def test_models_that_cannot_run_are_refused_before_their_weights(hub, files, tmp_path):
    hub.publish("acme/pickle", {"config.json": files["config.json"], "pytorch_model.bin": b"pickle"})
    with pytest.raises(ModelError, match="pickled"):
        download("acme/pickle", tmp_path / "pickle")
    hub.publish("acme/gpt", files | {"config.json": b'{"architectures": ["GPT2LMHeadModel"]}'})
    for _ in range(2):
        with pytest.raises(ModelError, match="GPT2LMHeadModel"):
            download("acme/gpt", tmp_path / "gpt")
    hub.publish("acme/lora", files | {"adapter_config.json": b"{}"})
    with pytest.raises(ModelError, match="holds an adapter"):
        download("acme/lora", tmp_path / "lora")
    assert hub.fetched() == ["config.json"]


@pytest.mark.parametrize(
    ("repo", "revision", "faults", "message"),
    [
        ("acme/absent", None, {}, "no model acme/absent"),
        (REPO, "v9", {}, "no revision 'v9'"),
        (REPO, None, {"config.json": (403, "GatedRepo")}, "gated.*hf auth login"),
        (REPO, None, {"": (503, "")}, "HTTP 503"),
    ],
)
def test_refusals_by_the_hub_get_one_line(hub, tmp_path, capfd, repo, revision, faults, message):
    hub.faults = faults
    with pytest.raises(DownloadError, match=message) as caught:
        download(repo, tmp_path / "tiny", revision=revision)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_a_hub_that_does_not_answer_gets_one_line(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(Handler, "do_GET", lambda handler: None)
    with pytest.raises(
        DownloadError, match=r"^cannot download acme/tiny from .*check the connection.*-md DIR$"
    ):
        download(REPO, tmp_path / "tiny")
    assert not (tmp_path / "tiny").exists()


@pytest.mark.parametrize("repo", ["", "a/b/c", "../x", "a b/c", "acme/tiny\n", "acme/tiny."])
def test_a_bad_id_is_refused_without_a_request(hub, tmp_path, repo):
    with pytest.raises(DownloadError, match="ORG/NAME"):
        download(repo, tmp_path / "tiny")
    assert not hub.requests


def test_free_space_is_checked_before_downloading(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(TritforgeError, match="free some space"):
        download(REPO, tmp_path / "tiny")
    assert not hub.fetched()


@pytest.mark.parametrize("change", [{"wanted": ["../x"]}, {"sizes": {"../x": 1}}, {"commit": None}])
def test_a_damaged_receipt_is_named(hub, tmp_path, change):
    receipt = download(REPO, tmp_path / "tiny") / RECEIPT
    receipt.write_text(json.dumps(json.loads(receipt.read_text()) | change))
    with pytest.raises(ModelError, match=f"{RECEIPT} is damaged"):
        download(REPO, tmp_path / "tiny")


def test_named_chat_templates_are_downloaded(hub, files, tmp_path):
    name = "additional_chat_templates/tool_use.jinja"
    hub.publish(REPO, files | {name: b"tools", "additional_chat_templates/model.safetensors": b"clutter"})
    folder = download(REPO, tmp_path / "tiny")
    assert list((folder / name).parent.iterdir()) == [folder / name]
    assert download(REPO, folder) == folder


def test_offline_the_hubs_cache_is_used_if_it_is_whole(hub, files, tmp_path, monkeypatch):
    cached = [Path(hf_hub_download(REPO, name, endpoint=hub.endpoint)) for name in sorted(files)]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert (contents(download(REPO, tmp_path / "tiny")), hub.requests) == (files, [])

    for lacking in (cached[0].with_name("tokenizer_config.json"), cached[1]):
        away = lacking.rename(tmp_path / "away")
        with pytest.raises(DownloadError, match="no whole copy"):
            download(REPO, tmp_path / "second")
        away.rename(lacking)


def test_xet_hosts_which_a_firewall_may_block_are_not_needed(hub, files, tmp_path, monkeypatch):
    hub.offers_xet = True
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    assert contents(download(REPO, tmp_path / "tiny")) == files
    assert sorted(hub.fetched()) == sorted(files)


def test_what_the_cache_lacked_is_fetched_once_the_hub_can_be_asked(hub, files, tmp_path, monkeypatch):
    hub.publish(REPO, files | {"generation_config.json": b"{}"})
    for name in files:
        hf_hub_download(REPO, name, endpoint=hub.endpoint)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for _ in range(2):
        assert contents(download(REPO, tmp_path / "tiny")) == files
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    hub.requests.clear()
    download(REPO, tmp_path / "tiny")
    assert hub.fetched() == ["generation_config.json"]
