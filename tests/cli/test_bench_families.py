"""`tritforge bench` on the families with a scale for each group, and on embedding models."""

import sys
from dataclasses import asdict, replace

import pytest
import yaml
from test_bench import bench

from random_ggufs import FAMILIES, random_gguf
from tritforge.bench.matmuls import jobs_of, layouts_of
from tritforge.bench.subjects import find_subject
from tritforge.bench.traffic import contents_of
from tritforge.cli.main import main
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import KERNEL_LIBRARY, Home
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


def test_the_bytes_that_a_token_reads(engine_bin, tmp_path):
    library = KernelLibrary(engine_bin / KERNEL_LIBRARY)

    def read(family, quant=None, library=library, **options):
        path = random_gguf(tmp_path / "model.gguf", family, quant, **options)
        return contents_of(read_header(path), library).bytes_per_token

    weights = 2 * LAYER + 576 * 256  # in memory, the head's 515 rows are padded
    assert read("ternary-bonsai") == read("ternary-bonsai", tied=False) == weights // 128 * 34 + 2 * NORMS
    assert read("ternary-bonsai", "ptq1_0") == weights // 128 * 30 + 2 * NORMS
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
