"""Which encoder a model has, and how it comes and goes."""

from dataclasses import replace

import pytest

from gguf_samples import write_gguf
from planned import planned
from tritforge.checkpoint.receipt import read_receipt
from tritforge.errors import DownloadError, EngineError
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.runs import encoders
from tritforge.runs.encoders import obtain_encoder
from tritforge.runtime.command_line import server_environment
from tritforge.runtime.encoder import Encoder
from tritforge.shapes.settings import ModelSettings
from tritforge.store import hub as downloads
from tritforge.store.encoders import find_encoder
from tritforge.store.inventory import holds_only_an_encoder
from tritforge.store.removing import remove_model
from tritforge.store.updating import update

UNLISTED, LISTED = (
    ModelSettings(),
    ModelSettings(mmproj="Acme-mmproj-Q8_0.gguf", mmproj_repo="acme/Acme-gguf"),
)
ENCODER = LISTED.mmproj


@pytest.fixture
def home(tmp_path):
    return Home.find(root=tmp_path / "home")


def write(path, width=64, sees=True):
    if "mmproj" in path.name.lower():
        write_gguf(path, "clip", {"clip.has_vision_encoder": sees, "clip.vision.projection_dim": width}, {})
    else:
        write_gguf(path, "llama", {"llama.embedding_length": width}, {})
    return path


@pytest.mark.parametrize(
    ("others", "found"),
    [
        (
            ["Acme-9B-mmproj-BF16.gguf", "Acme-9B-mmproj-Q8_0.gguf", "Other-Q2_0.gguf"],
            "Acme-9B-mmproj-Q8_0.gguf",
        ),
        (["MMPROJ-acme-9b-f16.GGUF", "Other-Q2_0.gguf"], "MMPROJ-acme-9b-f16.GGUF"),
        (["Acme-9B.mmproj-f32.gguf", "Acme-9B.mmproj-f16.gguf"], "Acme-9B.mmproj-f16.gguf"),
        (
            ["mmproj-model-f16.gguf", "Acme-9B-PTQ1_0.gguf", "Acme-9B-dspark-Q4_1.gguf"],
            "mmproj-model-f16.gguf",
        ),
        (["mmproj-F16.gguf", "Other-Q2_0.gguf"], None),
        (["Acme-8B-mmproj-Q8_0.gguf"], None),
        (["._Acme-9B-mmproj-Q8_0.gguf", "Acme-9B-mmproj-Q8_0.gguf.part"], None),
    ],
)
def test_an_encoder_beside_a_file_counts_if_its_name_leaves_no_doubt(home, tmp_path, others, found):
    for name in others:
        write(tmp_path / name)
    encoder = find_encoder(home, read_header(write(tmp_path / "Acme-9B-Q2_0.gguf")), UNLISTED)
    assert (encoder and encoder.path.name) == found


@pytest.mark.parametrize("wrong", [{"width": 128}, {"sees": False}])
def test_an_encoder_of_another_width_or_of_sound_is_passed_over(home, tmp_path, wrong):
    write(tmp_path / "mmproj.gguf", **wrong)
    assert find_encoder(home, read_header(write(tmp_path / "Acme-Q2_0.gguf")), UNLISTED) is None


@pytest.fixture
def published(hub, tmp_path):
    (tmp_path / "made").mkdir()
    listed = ("Acme-Q2_0.gguf", "Acme-PTQ1_0.gguf", ENCODER, "Acme-mmproj-BF16.gguf")
    files = {name: write(tmp_path / "made" / name).read_bytes() for name in listed}
    hub.publish("acme/Acme-gguf", files)
    return files


def download(home, tag="Q2_0"):
    return read_header(downloads.download("acme/Acme-gguf", home.models / "Acme-gguf", tag=tag))


def test_an_encoder_is_fetched_when_asked_for_then_updated_and_removed_with_the_last_file(
    home, hub, published
):
    first = download(home)
    hub.requests.clear()
    encoder = find_encoder(home, first, UNLISTED)
    assert (encoder, hub.requests) == (
        Encoder(first.path.with_name(ENCODER), "acme/Acme-gguf", len(published[ENCODER])),
        [],
    )
    for _ in range(2):
        assert obtain_encoder(home, encoder, SILENT).read_bytes() == published[ENCODER]
    assert hub.fetched() == [ENCODER]

    second = download(home, "PTQ1_0")
    hub.publish("acme/Acme-gguf", published | {ENCODER: b"newer"})
    update(first.path.parent, "i2_s", "Q2_0", SILENT)
    assert encoder.path.read_bytes() == b"newer"
    remove_model(home, first.path)
    assert encoder.path.exists()
    remove_model(home, second.path)
    assert not first.path.parent.exists()


def test_an_encoder_that_arrives_damaged_is_not_kept_and_leaves_the_model_whole(home, hub, published):
    encoder = find_encoder(home, header := download(home), LISTED)
    hub.in_transit[ENCODER] = lambda data: bytes(len(data))
    with pytest.raises(DownloadError, match="arrived damaged twice"):
        obtain_encoder(home, encoder, SILENT)
    assert not encoder.path.exists() and not read_receipt(header.path.parent).missing(header.path.parent)
    hub.in_transit.clear()
    assert obtain_encoder(home, encoder, SILENT).is_file()


def test_a_listed_models_own_file_gets_its_encoder_from_the_repository(home, hub, published, tmp_path):
    header = read_header(write(tmp_path / "renamed.gguf"))
    assert find_encoder(home, header, UNLISTED) is None
    file = obtain_encoder(home, find_encoder(home, header, LISTED), SILENT)
    assert (file, hub.fetched()) == (home.models / "Acme-gguf" / ENCODER, [ENCODER])
    assert holds_only_an_encoder(file.parent)
    assert find_encoder(home, download(home), LISTED).path == file
    assert not holds_only_an_encoder(file.parent)
    remove_model(home, file.parent)
    assert not file.parent.exists() and header.path.exists()


def test_an_encoder_that_would_not_fit_is_not_loaded(monkeypatch, tmp_path):
    monkeypatch.setattr(encoders, "available_memory", lambda: 200_000_000)
    with pytest.raises(EngineError, match="needs 300 MB of memory, and 200 MB is free"):
        encoders.require_memory_for(write(tmp_path / ENCODER))


def test_the_engine_inherits_no_encoder_and_the_cap_is_llama_cpps_flag(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITFORGE_ENCODER", "inherited")
    blind = planned()
    seeing = replace(blind, encoder=Encoder(tmp_path / ENCODER))
    assert [server_environment(run, "")["TRITFORGE_ENCODER"] for run in (blind, seeing)] == [
        "",
        str(tmp_path / ENCODER),
    ]
    own = planned(extra=["--mmproj", "mine.gguf", "--image_max_tokens", "256"])
    assert [run.picture_tokens for run in (blind, seeing, own)] == [0, 1024, 256]
