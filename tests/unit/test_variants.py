"""Which of a model's GGUF files is taken, with the names and sizes of the published ones."""

from pathlib import Path

import pytest

from gguf_samples import Recorder, write_gguf
from tritforge.errors import DownloadError, ModelError
from tritforge.formats.ggml_types import F16, PQ2_0, PTQ1_0, Q2_0, size_of
from tritforge.host.network import LOOPBACK, Address
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.runs import plan
from tritforge.runtime.run import RunOptions
from tritforge.shapes.catalog import find_listed, load_catalog
from tritforge.store import variants
from tritforge.store.listed_sizes import tensor_bytes
from tritforge.store.naming import on_hub, resolve
from tritforge.store.sources import obtain
from tritforge.store.variants import Offer, find_variants


def listing(prefix, gigabytes):
    return {f"{prefix}{name}.gguf": int(size * 1e9) for name, size in gigabytes.items()}


BONSAI_2_5 = listing(
    "Ternary-Bonsai-2.5-27B-",
    {"Q2_0": 7.63, "Q2_0-mtp": 7.87, "PQ2_0": 7.21, "PQ2_0-mtp": 7.45, "PTQ1_0": 5.95, "mmproj-Q8_0": 0.6},
)
BONSAI_2 = listing(
    "Ternary-Bonsai-2-4B-",
    {"Q2_0": 1.2, "PQ2_0": 1.13, "PTQ1_0": 0.94, "PQ2_0-MTP-Q8_0": 1.26, "mmproj-BF16": 0.7, "F16": 8.4},
)
TERNARY_27B = listing(
    "Ternary-Bonsai-27B-",
    {"Q2_0": 7.169, "Q2_g64": 7.59, "PQ2_0": 7.17, "F16": 53.8, "dspark-Q4_1": 1.9, "dspark-bf16": 7.3},
)
TWO_LAYOUTS = listing("Ternary-Bonsai-1.7B-", {"Q2_0": 0.46, "Q2_0_g64": 0.49})
ONE_BIT = listing("Bonsai-27B-", {"Q1_0": 3.8, "F16": 53.8, "dspark-Q4_1": 1.8, "imatrix": 0.01})
BITCPM = listing("bitcpm4-3b-", {"tq2_0": 1.1, "bf16": 7.2})
MAPLE = listing(
    "maple-preview-",
    {"TQ1_0-head-Q4_K": 5.0, "TQ1_0-head-F16": 5.4, "TQ2_0-head-Q4_K": 5.9, "TQ2_0-head-F16": 6.3},
)
ORDINARY = listing("m.", {"Q4_K_M": 4.9, "Q8_0": 8.5, "Q4_0": 4.6, "Q4_0_4_4": 4.7, "f16": 16})


def choose(monkeypatch, sizes, free=64, tag=None, quant="i2_s"):
    monkeypatch.setattr(variants, "available_memory", lambda: int(free * 1e9))
    reporter = Recorder()
    return Offer("org/name", find_variants(sizes)).choose(tag, quant, reporter), reporter


@pytest.mark.parametrize(
    ("sizes", "free", "expected", "why"),
    [
        (BONSAI_2_5, 16, "PQ2_0-mtp", "draft block"),
        (BONSAI_2_5, 7.6, "PTQ1_0", "PQ2_0-mtp would leave too little"),
        (BONSAI_2_5, 7.4, "PTQ1_0", "the smallest, since"),
        (BONSAI_2, 4, "PQ2_0-MTP-Q8_0", "draft block"),
        (listing("m-", {"PQ2_0": 1.13, "PTQ1_0": 0.94}), 4, "PTQ1_0", "the same weights"),
        (listing("m-", {"Q8_0": 8.5, "Q8_0-mtp": 8.7}), 64, "Q8_0", "the most precise"),
        (TERNARY_27B, 128, "PQ2_0", "the same weights"),
        (TERNARY_27B, 7, "PQ2_0", "the smallest, since"),
        (TWO_LAYOUTS, 8, "Q2_0", "the same weights"),
        (ONE_BIT, 128, "Q1_0", "our kernels"),
        (BITCPM, 128, "tq2_0", "our kernels"),
        (MAPLE, 16, "TQ1_0-head-Q4_K", "the same weights"),
        (MAPLE, 6, "TQ1_0-head-Q4_K", "the smallest, since"),
        (listing("m-", {"PQ2_0": 7.2, "Q1_0": 3.8}), 6, "Q1_0", "PQ2_0 would leave too little of the 6.0 GB"),
        (ORDINARY, 64, "Q8_0", "the most precise"),
        (ORDINARY, 8, "Q4_K_M", "the most precise"),
    ],
)
def test_the_file_suits_the_memory(monkeypatch, sizes, free, expected, why):
    chosen, reporter = choose(monkeypatch, sizes, free)
    (note,) = reporter.notes
    assert (chosen.tag, reporter.warnings) == (expected, [])
    assert chosen.name in note and why in note and "org/name:TAG" in note
    assert not any(word in note for word in ("mmproj", "dspark", "imatrix"))


def test_a_draft_block_wins_and_a_float_head_loses_whatever_the_sizes(monkeypatch):
    for sizes, expected in [(BONSAI_2_5, "PQ2_0-mtp"), (MAPLE, "TQ1_0-head-Q4_K"), (TERNARY_27B, "PQ2_0")]:
        assert choose(monkeypatch, dict.fromkeys(sizes, 1000))[0].tag == expected


def test_a_model_that_cannot_fit_is_warned_of(monkeypatch):
    chosen, reporter = choose(monkeypatch, BONSAI_2_5, 6.5)  # the file alone would fit
    (warning,) = reporter.warnings
    assert f"{chosen.name} needs 6.6 GB of memory and 6.5 GB is free" in warning


@pytest.mark.parametrize(
    ("sizes", "tag", "quant", "expected"),
    [
        (BONSAI_2_5, "q2_0", None, "Q2_0"),
        (BONSAI_2_5, "Pq2_0-MTP", None, "PQ2_0-mtp"),
        (BONSAI_2_5, "mtp", None, "PQ2_0-mtp"),
        (BONSAI_2_5, "ternary-bonsai-2.5-27b-ptq1_0.gguf", None, "PTQ1_0"),
        (BONSAI_2, "f16", "tl2", "F16"),
        (TERNARY_27B, "Q2_0", None, "Q2_0"),
        (TERNARY_27B, "g64", None, "Q2_g64"),
        (TWO_LAYOUTS, "q2_0_G64", None, "Q2_0_g64"),
        (MAPLE, "tq1_0", None, "TQ1_0-head-Q4_K"),
        (MAPLE, "head-f16", None, "TQ1_0-head-F16"),
        (MAPLE, None, "tq2_0", "TQ2_0-head-Q4_K"),
        (BONSAI_2, None, "ptq1_0", "PTQ1_0"),
        (ORDINARY, None, "q4_0", "Q4_0"),
        (listing("m-i2_s-", {"q8_0": 1, "f16": 2}), None, "f16", "i2_s-f16"),
        (listing("", {"ggml-model-i2_s": 1, "m-TQ2_0": 0.9}), None, "tl1", "ggml-model-i2_s"),
        (listing("m-", {"f32-i2_s": 1, "i2_s-mtp": 1.1, "TQ2_0": 0.9}), "f32-i2_s", None, "f32-i2_s"),
    ],
)
def test_a_tag_or_a_type_chooses(monkeypatch, sizes, tag, quant, expected):
    assert choose(monkeypatch, sizes, 64, tag, quant)[0].tag == expected


@pytest.mark.parametrize(
    ("sizes", "tag", "quant", "message"),
    [
        (TWO_LAYOUTS, "Q4", None, r"tagged 'Q4'; name org/name:TAG with Q2_0 \(460 MB\) or Q2_0_g64 \(490"),
        (BONSAI_2, "Q8_0", None, "none is tagged"),
        (BONSAI_2, None, "q8_0", "none is q8_0"),
        (MAPLE, None, "f16", "none is f16"),
        (BONSAI_2, None, "tl2", "none is tl2"),
        (TERNARY_27B, "dspark-Q4_1", None, "none is tagged"),
        (listing("TriLM-", {"99M-TQ2_0": 0.1, "3.9B-TQ2_0": 1}), None, None, "several models.*3.9B-TQ2_0"),
        (listing("Hy-MT2-1.8B-", {"1.25Bit": 0.4}), None, None, "STQ1_0"),
        (listing("m-", {"STQ1_0": 0.4, "Q8_0": 2}), "stq1_0", None, "STQ1_0"),
    ],
)
def test_what_cannot_be_had_is_refused(monkeypatch, sizes, tag, quant, message):
    with pytest.raises(ModelError, match=message):
        choose(monkeypatch, sizes, 64, tag, quant)


def publish(hub, repo, sizes):
    hub.publish(repo, {name: name.encode().ljust(size // 10**7) for name, size in sizes.items()})


@pytest.mark.parametrize("lists_sizes", [True, False])
def test_one_file_comes_and_stays_the_choice_beside_another(hub, tmp_path, monkeypatch, lists_sizes):
    home, hub.lists_sizes = Home.find(root=tmp_path), lists_sizes
    publish(hub, "org/name", BONSAI_2_5)
    monkeypatch.setattr(variants, "available_memory", lambda: 0)
    reporter = Recorder()
    reporter.warn = lambda message: reporter.warnings.append(hub.fetched())
    first = obtain(resolve(home, "org/name"), reporter)
    assert (first.name, hub.fetched()) == ("Ternary-Bonsai-2.5-27B-PTQ1_0.gguf", [first.name])
    assert reporter.warnings == [[]]  # before the download

    monkeypatch.setattr(variants, "available_memory", lambda: 10**12)
    hub.requests.clear()
    assert obtain(resolve(home, "org/name:LATEST"), SILENT) == first
    assert resolve(home, "org/name:q2_0").stored() is None
    with pytest.raises(DownloadError, match="PQ2_0-mtp"):
        resolve(home, "org/name:q3_0").stored()
    assert not hub.requests

    second = obtain(on_hub(home, "org/name:q2_0"), SILENT)
    assert (second, hub.fetched()) == (first.with_name("Ternary-Bonsai-2.5-27B-Q2_0.gguf"), [second.name])
    assert [resolve(home, f"org/name:{tag}").stored() for tag in ("ptq1_0", "Q2_0")] == [first, second]


def test_a_file_that_is_here_spares_the_download_of_a_smaller_or_one_with_a_block(hub, tmp_path):
    home = Home.find(root=tmp_path)
    publish(hub, "org/name", BONSAI_2_5)
    here = obtain(resolve(home, "org/name:PQ2_0"), SILENT)
    for refresh in (False, True):
        hub.requests.clear()
        assert (obtain(resolve(home, "org/name"), SILENT, refresh=refresh), hub.fetched()) == (here, [])


@pytest.mark.parametrize(("sizes", "tag"), [(BONSAI_2_5, "PQ2_0"), (MAPLE, "TQ2_0-head-Q4_K")])
@pytest.mark.parametrize("free", [0, 10**12])
def test_a_run_on_workers_downloads_two_bits(hub, tmp_path, monkeypatch, sizes, tag, free):
    class Downloaded(Exception):
        pass

    def select(home, model, quant, reporter, as_default):
        raise Downloaded(obtain(model, reporter).name)

    publish(hub, "org/name", sizes)
    monkeypatch.setattr(variants, "available_memory", lambda: free)
    monkeypatch.setattr(plan, "check_workers", lambda workers, key: None)
    monkeypatch.setattr(plan.making, "select", select)
    home, reporter = Home.find(root=tmp_path), Recorder()
    with pytest.raises(Downloaded, match=f"-{tag}.gguf"):
        plan.plan_run(home, "org/name", RunOptions(workers=[Address(LOOPBACK, 1)]), reporter)
    assert len(hub.fetched()) == 1 and not reporter.warnings


def test_workers_take_a_file_that_is_here_or_was_named():
    offer, smallest = Offer("org/name", find_variants(BONSAI_2), for_workers=True), "PTQ1_0"
    assert offer.choose(smallest, None, SILENT).tag == smallest
    assert offer.choose(None, None, SILENT, [f"Ternary-Bonsai-2-4B-{smallest}.gguf"]).tag == smallest


def test_every_part_of_a_split_file_comes_and_counts(hub, tmp_path):
    parts = {f"PQ2_0-0000{number}-of-00002": 3 for number in (1, 2)}
    publish(hub, "org/name", listing("m-", parts | {"TQ2_0": 7, "PQ2_0-0-head-f16": 9}))
    file = obtain(resolve(Home.find(root=tmp_path), "org/name"), SILENT)
    assert hub.fetched() == [file.name, "m-PQ2_0-00002-of-00002.gguf"]
    assert [variant.nbytes for variant in find_variants(listing("m-", parts))] == [6 * 10**9]


def test_stq1_0_is_refused_before_its_download(hub, tmp_path):
    publish(hub, "tencent/Hy", listing("Hy-MT2-1.8B-", {"1.25Bit": 0.4}))
    with pytest.raises(ModelError, match="STQ1_0"):
        obtain(resolve(Home.find(root=tmp_path), "tencent/Hy"), SILENT)
    assert not hub.fetched()


def test_a_tag_takes_a_gguf_file_from_beside_a_checkpoint(hub, files, tmp_path):
    home = Home.find(root=tmp_path)
    with pytest.raises(DownloadError, match="leave out :Q2_0"):
        obtain(resolve(home, "acme/tiny:Q2_0"), SILENT)
    hub.publish("acme/both", files | {"m-Q2_0.gguf": b"GGUF"})
    assert obtain(resolve(home, "acme/both:Q2_0"), SILENT).name == "m-Q2_0.gguf"
    assert hub.fetched() == ["m-Q2_0.gguf"]


def test_a_listed_name_takes_a_tag(tmp_path):
    model = resolve(Home.find(root=tmp_path), "maple:TQ1_0")
    assert (model.repo, model.tag, model.listed()) == ("deepgrove/maple-preview-GGUF", "TQ1_0", None)


def test_a_folder_is_chosen_from_by_what_its_files_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home, folder = Home.find(root=tmp_path), Path("some: files")
    for name, type_id in {"F16": F16, "PQ2_0": PTQ1_0, "Q2_0": Q2_0, "x": PQ2_0}.items():
        tensor = ((256, 256), type_id, bytes(size_of(type_id, 256, 256)))
        write_gguf(folder / f"m-{name}.gguf", "llama", {}, {"blk.0.attn_q.weight": tensor})
    (folder / "m-x.gguf").rename(folder / "m-Q4_0.gguf")
    (folder / "m-TQ2_0.gguf").write_bytes(b"GGUF")
    (folder / "m-imatrix.gguf").write_bytes(b"GGUF")

    reporter = Recorder()
    assert obtain(resolve(home, str(folder)), reporter) == folder / "m-PQ2_0.gguf"  # which holds PTQ1_0
    (note,), (warning,) = reporter.notes, reporter.warnings
    assert "some: files:TAG" in note and "m-TQ2_0.gguf is damaged" in warning
    assert obtain(resolve(home, folder), SILENT, quant="f16") == folder / "m-F16.gguf"
    assert resolve(home, f"{folder}:q2_0").path == folder / "m-Q2_0.gguf"
    with pytest.raises(ModelError, match="leave out :f16"):
        resolve(home, f"{folder}/m-F16.gguf:f16")


def test_listed_sizes_are_those_that_were_reported():
    model = find_listed(load_catalog(), "Ternary-Bonsai-2-27B")
    tokenizer = 11e6
    sizes = [round((tensor_bytes(model, name) + tokenizer) / 1e9, 2) for name in ("q2_0", "ptq1_0")]
    assert sizes == [7.63, 5.95]


@pytest.mark.parametrize(
    ("name", "weights", "gigabytes"),
    [
        ("Bonsai-27B", "q1_0", 3.80),
        ("Ternary-Bonsai-27B", "q2_0", 7.59),
        ("Ternary-Bonsai-27B", "pq2_0", 7.17),
    ],
)
def test_the_first_27b_models_have_their_sizes_only_with_low_bit_gates(name, weights, gigabytes):
    assert round((tensor_bytes(find_listed(load_catalog(), name), weights) + 11e6) / 1e9, 2) == gigabytes
