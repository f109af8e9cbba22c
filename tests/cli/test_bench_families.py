"""`tritforge bench` on the families with a scale for each group, and on embedding models."""

import sys
from dataclasses import asdict, replace

import pytest
import yaml
from test_bench import QUICK, Mock, bench, by_name

from random_ggufs import FAMILIES, random_gguf
from tritforge.bench.matmuls import jobs_of, layouts_of
from tritforge.bench.subjects import find_subject
from tritforge.bench.traffic import contents_of
from tritforge.cli.main import main
from tritforge.convert.conversion import convert_file
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import BUNDLED_MODEL, KERNEL_LIBRARY, Home
from tritforge.kernels.binding import KernelLibrary

LAYER = 256 * (2 * 256 + 2 * 128 + 3 * 512)  # the weights in a layer of the plain families
NORMS = 4 * (2 * 256 + 2 * 64)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    models = [
        {
            "name": f"Tiny-{name}",
            "architectures": [model.architecture.class_names[0]],
            "tie_word_embeddings": model.tied,
            **asdict(model.dimensions),
            **model.published.fields(),
        }
        for name, model in FAMILIES.items()
    ]
    (folder / "tiny.yaml").write_text(yaml.safe_dump({"family": "tiny", "models": models}))
    return "--shapes", str(folder)


@pytest.fixture
def mock(tmp_path):
    return Mock(tmp_path)


def test_each_family_is_measured_in_its_own_types(module_user, shapes, mock, tmp_path):
    names, plot = ("qwen3-embedding", "bonsai", "bonsai-2", "maple"), tmp_path / "all.svg"
    models = [f"-mTiny-{name}" for name in names]
    sizes = ("-p", 2, "-n", 2, "-t", 1, "--rounds", 1)
    report, _ = bench(module_user, *models, *shapes, *sizes, mock.peer("new"), "--plot", plot)
    embedding, one_bit, rotated, maple = map(by_name, report["models"])

    assert list(embedding) == ["i2_s", "tl1", "tl2", "new"] and list(one_bit) == ["q1_0", "new"]
    assert list(rotated) == ["q2_0", "pq2_0", "ptq1_0", "new"] and list(maple) == ["tq2_0", "tq1_0", "new"]
    for found, model in zip((embedding, one_bit, rotated, maple), report["models"], strict=True):
        assert found["new"]["file"]["path"] == model["contestants"][0]["file"]["path"]
        assert all("plain read" in note for note in model["notes"]) and model["random_weights"]
        for each in found.values():
            assert list(each["tests"]) == (["pp2"] if found is embedding else ["pp2", "tg2"])
            assert ("-embd" in each["command"]) == (found is embedding)
            assert not each["environment"] and each["peak_resident_bytes"]["median"] > 1e6
    assert maple["tq2_0"]["role"] == "ours" and maple["tq1_0"]["tests"]["tg2"]["to_baseline"] is None
    assert rotated["ptq1_0"]["file"]["weight_types"] == ["PTQ1_0"]
    assert embedding["i2_s"]["file"]["head_type"] is None
    assert "tg2" in plot.read_text() and "None" not in plot.read_text()


def test_a_users_file_beside_i2_s_and_two_peers(module_user, mock, tmp_path):
    path = random_gguf(tmp_path / "mine.gguf", "bonsai-2", "pq2_0")
    path.write_bytes(path.read_bytes().replace(b"random weights ", b"trained weights"))
    peers = mock.peer("new"), mock.peer("ik", "-m", "{q2_0}")
    report, table = bench(module_user, "-m", path, *QUICK, "-q", "i2_s,pq2_0,tq2_0,q1_0", *peers)
    (model,) = report["models"]
    found = by_name(model)
    assert [(name, each["role"]) for name, each in found.items()] == [
        ("pq2_0", "ours"),
        ("i2_s", "baseline"),
        ("new", "peer"),
        ("ik", "peer"),
    ]
    files = {name: each["file"] for name, each in found.items()}
    assert files["pq2_0"]["path"] == files["new"]["path"] == str(path)
    assert (files["i2_s"]["weight_types"], files["i2_s"]["head_type"]) == (["I2_S"], "PQ2_0")
    assert files["ik"]["weight_types"] == ["Q2_0"] and len({f["parameters"] for f in files.values()}) == 1
    starts = ["q1_0 is left out", "tq2_0 is left out", "i2_s has random weights"]
    assert all(map(str.startswith, model["notes"], starts)) and len(model["notes"]) == 3
    assert not model["random_weights"]

    ours, i2_s = (found[name]["tests"]["pp2"] for name in ("pq2_0", "i2_s"))
    speed = ours["tokens_per_second"]["median"]
    assert ours["to_baseline"]["median"] == pytest.approx(speed / i2_s["tokens_per_second"]["median"])
    assert ours["to_peers"]["ik"]["median"] == pytest.approx(speed / 1000)
    assert all(title in table for title in ("x i2_s", "x new", "x ik"))


def test_beside_i2_s_tq2_0_stays_on_the_kernel_of_llama_cpp(user, tmp_path):
    path = convert_file(BUNDLED_MODEL, tmp_path / "stock.gguf", quant="tq2_0").path
    assert find_subject(user.home, str(path), ()).usual_quants == ("i2_s", "tl1", "tl2", "tq2_0")
    grouped = random_gguf(tmp_path / "grouped.gguf", "trilm")

    # Our own llama-bench, made to tell where it puts the weights.
    program, real = user.home.bin / "llama-bench", user.home.bin / "real-bench"
    program.rename(real)
    program.write_text('#!/bin/sh\nexec "$(dirname "$0")/real-bench" -v "$@"\n')
    program.chmod(0o755)
    for file, role in ((path, "baseline"), (grouped, "ours")):
        report, _ = bench(user, "-m", file, "-q", "tq2_0", *QUICK)
        assert report["models"][0]["contestants"][0]["role"] == role
        assert ("TRITFORGE_groups" in (user.home.logs / "bench.log").read_text()) == (role == "ours")


def test_the_bytes_that_a_token_reads(engine_bin, tmp_path):
    library = KernelLibrary(engine_bin / KERNEL_LIBRARY)

    def read(family, quant=None, library=library, **options):
        path = random_gguf(tmp_path / "model.gguf", family, quant, **options)
        return contents_of(read_header(path), library).bytes_per_token

    weights = 2 * LAYER + 576 * 256  # in memory, the head's 515 rows are padded
    assert read("ternary-bonsai") == read("ternary-bonsai", tied=False) == weights // 128 * 34 + 2 * NORMS
    assert read("ternary-bonsai", "ptq1_0") == weights // 128 * 29 + 2 * NORMS
    assert read("ternary-bonsai", library=None) == (2 * LAYER + 515 * 256) // 64 * 18 + 2 * NORMS
    assert read("bonsai") == weights // 128 * 18 + 2 * NORMS

    attention, experts, router = 256 * (2 * 256 + 2 * 128), 2 * 3 * 256 * 256, 4 * 8 * 256
    assert (
        read("maple", num_hidden_layers=1) == (attention + experts) // 128 * 34 + router + NORMS + 515 * 144
    )

    matrices = 256 * (640 + 2 * 384 + 3 * 384 + 576) // 128 * 34
    floats = 4 * (2 * 256 + 64 + 640 * 4 + 2 * 6) + 2 * 2 * 6 * 256
    state = 4 * (6 * 64 * 64 + 640 * 3)
    assert read("bonsai-2", num_hidden_layers=1) == matrices + floats + state

    header = read_header(random_gguf(tmp_path / "model.gguf", "bonsai-2", num_hidden_layers=2))
    with_draft = replace(header, metadata=header.metadata | {"qwen35.nextn_predict_layers": 1})
    assert contents_of(with_draft, library).bytes_per_token == matrices + floats + state


def test_kernels_side_by_side(module_user, shapes):
    args = ("-m", "Tiny-bonsai", *shapes, "-p", 3, "-n", 0, "-t", 1, "--rounds", 2)
    report, table = bench(module_user, "--kernels", *args)
    products = report["models"][0]["products"]
    assert [each["layout"] for each in products] == ["q1_0", "i2_s"] * 4 and "x i2_s" in table
    for ours, i2_s in zip(products[::2], products[1::2], strict=True):
        pairs = zip(i2_s["seconds"]["rounds"], ours["seconds"]["rounds"], strict=True)
        assert ours["to_baseline"]["rounds"] == pytest.approx([theirs / own for theirs, own in pairs])


def test_a_matrix_is_timed_with_the_tokens_that_it_meets(tmp_path):
    maple, bonsai = (find_subject(Home.find(root=tmp_path), name, ()) for name in ("Maple", "Bonsai-1.7B"))
    attention, experts = [(2048, 2048), (512, 2048)], [(512, 2048), (2048, 512)]
    assert jobs_of(maple.model, [256]) == [(m, 8) for m in experts] + [(m, 256) for m in attention]
    assert [tokens for shape, tokens in jobs_of(bonsai.model, [1, 64]) if shape.m == 151669] == [1]
    assert layouts_of(maple, None) == ["q2_0", "tq1_0", "i2_s"] and layouts_of(maple, ["tq2_0"]) == ["q2_0"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-m Bonsai-1.7B -q q2_0", "it is published as q1_0"),
        ("-m Falcon-E-1B -q q1_0", "not of one bit"),
        ("-m Maple -q i2_s", "no I2_S experts"),
        ("-m Bonsai-1.7B --peer a={tq2_0}", "needs a tq2_0 file"),
        ("-m Bonsai-1.7B --peer q1_0=llama-bench", "another name"),
        ("-m BitNet-Embedding-270M -p 0", "only reads prompts"),
        ("-m BitNet-Embedding-270M -q tq2_0", "it is published as i2_s"),
        ("-m 1bitLLM-3B --kernels -q q2_0", "a multiple of 128"),
    ],
)
def test_refusals_come_before_any_work(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path))
    with pytest.raises(SystemExit) as ending:
        sys.exit(main(["bench", *words.split()]))
    assert ending.value.code == 1 and message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
