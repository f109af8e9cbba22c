"""Shape files: what the shipped ones say, what a wrong one is told, and which kernels follow from them."""

import random
from dataclasses import replace

import pytest

from gguf_samples import Recorder
from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.errors import ShapeError
from tritforge.kernels.plan import ANY_SHAPE, make_plan, tiles_in_force
from tritforge.shapes.catalog import find_listed, load_catalog, recognise
from tritforge.shapes.shape_file import read_shape_file
from tritforge.shapes.tiles import Tile
from tritforge.targets import ISAS

GOOD = """\
family: acme
models:
  - name: Acme-1
    repos: [acme/one]
    hidden_size: 384
    intermediate_size: 1152
    num_hidden_layers: 2
    num_attention_heads: 6
    vocab_size: 512
    tiles:
      - kernel: tl2
        isa: avx2
        shape: [1152, 384]
        rows: 64
        tokens: 2
"""
ACME = Dimensions(384, 1152, 2, 6, 6, 64, 512)

PUBLISHED = {
    "1bitLLM-large": (728_842_752, "1536x1536 4096x1536 1536x4096"),
    "1bitLLM-xl": (1_273_583_584, "2048x2048 5460x2048 2048x5460"),
    "1bitLLM-3B": (3_324_387_840, "3200x3200 8640x3200 3200x8640"),
    "BitNet-2B-4T": (2_412_820_480, "2560x2560 640x2560 6912x2560 2560x6912"),
    "Falcon-E-1B": (1_719_764_992, "2048x2048 256x2048 9216x2048 2048x9216"),
    "Falcon-E-3B": (3_053_586_432, "2048x2048 256x2048 13312x2048 2048x13312"),
    "Falcon3-1B": (1_669_408_768, "2048x2048 1024x2048 8192x2048 2048x8192"),
    "Falcon3-3B": (3_227_655_168, "3072x3072 1024x3072 9216x3072 3072x9216"),
    "Falcon3-7B": (7_455_599_616, "3072x3072 1024x3072 23040x3072 3072x23040"),
    "Falcon3-10B": (10_305_653_760, "3072x3072 1024x3072 23040x3072 3072x23040"),
    "Llama3-8B-1.58": (8_030_261_248, "4096x4096 1024x4096 14336x4096 4096x14336"),
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="acme.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", PUBLISHED)
def test_shipped_dimensions_give_the_published_parameter_counts(name):
    model = find_listed(load_catalog(), name)
    sizes = model.dimensions
    layer = sum(m * k for _, _, (m, k), _ in model.architecture.matrices(sizes)) + 2 * sizes.hidden_size
    if model.architecture.name != "llama":
        layer += sizes.hidden_size + sizes.intermediate_size
    total = sizes.num_hidden_layers * layer + (1 + sizes.vocab_size * (2 - model.tied)) * sizes.hidden_size
    assert (total, " ".join(map(str, model.matmuls))) == PUBLISHED[name]


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_model_is_planned_for_its_own_matrices_only(name):
    catalog = load_catalog()
    model = recognise(catalog, find_listed(catalog, name).dimensions, "Llama3-8B-1.58", Recorder())
    assert model.name == name
    planned = {choice.shape for choice in make_plan(ISAS["avx2"], [(model.matmuls, model.tiles)]).choices}
    assert planned == {*model.matmuls, ANY_SHAPE}


def test_a_dropped_in_file_adds_a_model(write):
    model = find_listed(load_catalog([write(GOOD).parent]), "ACME/one")
    assert (model.name, model.family, model.dimensions) == ("Acme-1", "acme", ACME)


def test_every_qwen35_bonsai_names_its_encoder_also_in_a_copy_that_lacks_the_key(write):
    shipped = load_catalog()
    seeing = {model.name for model in shipped if model.mmproj == f"{model.name}-mmproj-Q8_0.gguf"}
    assert seeing == {model.name for model in shipped if model.architecture.name == "qwen35"} != set()
    lines = find_listed(shipped, "Bonsai-27B").path.read_text().splitlines(keepends=True)
    copy = write("".join(line for line in lines if "mmproj" not in line))
    assert find_listed(load_catalog([copy.parent]), "Bonsai-27B").mmproj == "Bonsai-27B-mmproj-Q8_0.gguf"


@pytest.mark.parametrize("name", ["../mmproj.gguf", "mmproj.bin", "model.gguf"])
def test_an_encoder_is_a_plain_file_that_is_never_taken_for_a_model(write, name):
    with pytest.raises(ShapeError, match="with mmproj in it"):
        read_shape_file(write(f"{GOOD}    mmproj: {name}\n"))


def test_a_tile_reaches_only_its_matrix_kernel_and_isa(write):
    (model,) = read_shape_file(write(GOOD))

    def names(isa, layout, shape, models):
        return [
            choice.kernel.name for choice in make_plan(ISAS[isa], models).choices_for(layout, Matmul(*shape))
        ]

    tuned, untuned = (model.matmuls, model.tiles), (model.matmuls, ())
    assert names("avx2", "tl2", (1152, 384), [tuned, untuned]) == ["tl2_32x1__avx2", "i2_s_32x2__avx2"]
    assert names("avx2", "tl2", (1152, 384), [untuned, tuned]) == names("avx2", "tl2", (1152, 384), [])
    for elsewhere in [
        ("avx2", "tl2", (384, 1152)),
        ("avx2", "i2_s", (1152, 384)),
        ("neon", "tl2", (1152, 384)),
    ]:
        assert names(*elsewhere, [tuned]) == names(*elsewhere, [untuned])


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([], {1: None, 2: None, 6: None, 16: None}),
        ([(6, None)], {1: None, 2: None, 6: 1}),  # with no end, it displaces the defaults above it
        ([(1, None)], {1: 1, 2: None, 6: None, 16: None}),
        ([(6, 15)], {1: None, 2: None, 6: 1, 16: None}),
        ([(3, 20)], {1: None, 2: None, 3: 1, 21: None}),
        ([(2, 5), (2, None)], {1: None, 2: 1, 6: 2}),
        ([(8, 9), (2, 4), (2, 30)], {1: None, 2: 2, 5: 3, 8: 1, 10: 3, 31: None}),
    ],
)
def test_which_tile_runs_which_batch_sizes(spans, expected):
    shape = Matmul(1024, 1024)
    tiles = [
        Tile("i2_s", "avx2", shape, start, 16, 2, to_tokens=end, job_tokens=number)
        for number, (start, end) in enumerate(spans, 1)
    ]
    isa = replace(ISAS["avx2"], tiles=ISAS["neon"].tiles)
    in_force = tiles_in_force("i2_s", isa, shape, tiles)
    assert {tile.from_tokens: tile.job_tokens for tile in in_force} == expected


def test_a_tile_for_some_threads_lies_over_the_others_there_and_nowhere_else():
    shape, isa = Matmul(1024, 1024), replace(ISAS["avx2"], tiles=ISAS["neon"].tiles)
    tiles = [
        Tile("i2_s", "avx2", shape, start, 16, 2, to_tokens=end, threads=threads, job_tokens=number)
        for number, (start, end, threads) in enumerate([(3, 20, None), (2, 8, 4), (12, None, 4)], 1)
    ]

    def in_force(threads):
        return {t.from_tokens: t.job_tokens for t in tiles_in_force("i2_s", isa, shape, tiles, threads)}

    assert in_force(4) == {1: None, 2: 2, 9: 1, 12: 3}
    assert in_force(8) == in_force(0) == {1: None, 2: None, 3: 1, 21: None}


def test_the_columns_of_groups_cannot_be_cut(write):
    cut = GOOD.replace("tokens: 2", "tokens: 2\n        job_columns: 256")
    assert read_shape_file(write(cut))[0].tiles[-1].job_columns == 256
    with pytest.raises(ShapeError, match=r"job_columns: .* added in order"):
        read_shape_file(write(cut.replace("kernel: tl2", "kernel: q2_0")))


def test_the_checkpoint_wins_with_both_numbers(write):
    catalog, said = load_catalog([write(GOOD).parent]), Recorder()
    assert recognise(catalog, replace(ACME, intermediate_size=1280), "anything", said).name == "Acme-1"
    (line,) = said.warnings
    assert "acme.yaml:3" in line
    assert "intermediate_size is 1152 in the file and 1280 in the checkpoint" in line


def test_a_name_earns_a_warning_but_never_tiles(write):
    catalog, said = load_catalog([write(GOOD).parent]), Recorder()
    other = replace(ACME, num_hidden_layers=3, vocab_size=600)
    assert recognise(catalog, other, "my-folder", said) is None
    assert not said.warnings
    assert recognise(catalog, other, "acme/one", said) is None
    assert "2 in the file and 3 in the checkpoint; vocab_size is 512 in the file and 600" in said.warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("384\n", "big\n", "5: hidden_size: expected a whole number from 1 to 131072, found 'big'"),
        ("384\n", "-384\n", "5: hidden_size: expected a whole number"),
        ("384\n", "0384\n", "5: hidden_size: expected a whole number"),
        ("384\n", "384.5\n", "5: hidden_size: expected a whole number"),
        ("384\n", "true\n", "5: hidden_size: expected a whole number"),
        ("384\n", '"384"\n', "found '384' in quotes"),
        ("384\n", "9" * 5000 + "\n", "5: hidden_size: expected a whole number"),
        ("384\n", "\n", "5: hidden_size: expected a whole number from 1 to 131072, found nothing"),
        ("384\n", "385\n", "5: hidden_size: expected a multiple of num_attention_heads (6)"),
        ("384\n", "!!python/object/apply:os.getpid []\n", "5: hidden_size: expected a whole number"),
        ("hidden_size", "hiden_size", "5: hiden_size: unknown key; remove it, or write hidden_size"),
        ("    vocab_size: 512\n", "", "3: vocab_size: missing"),
        ("512\n", "512\n    vocab_size: 1\n", "10: vocab_size: given twice"),
        ("512\n", "512\n    num_key_value_heads: 4\n", "10: num_key_value_heads: expected a divisor"),
        ("Acme-1", '"x */ int y; /*"', "3: name: expected a name"),
        ("Acme-1", '"x\\n"', "3: name: expected a name"),
        ("family: acme", "family: $(id)", "1: family: expected a name"),
        ("acme/one", "../../x", "4: repos: expected a hub id"),
        ("[acme/one]", "acme/one", "4: repos: expected a list"),
        ("tl2", "tl3", "11: kernel: expected one of i2_s, tl1, tl2"),
        ("avx2", "-march=x", "12: isa: expected one of avx2,"),
        ("[1152, 384]", "[14336, 4096]", "13: shape: expected one of this model's own matrices, [384, 384],"),
        ("rows: 64", "rows: 48", "14: rows: expected one of 16, 32, 64"),
        ("tokens: 2", "tokens: 99", "15: tokens: expected a whole number from 1 to"),
        ("tokens: 2", "tokens: 2\n        job_rows: 100", "16: job_rows: expected a multiple of 64"),
        ("tokens: 2", "tokens: 2\n        to_tokens: 1", "16: to_tokens: expected at least from_tokens (2)"),
        ("    hidden_size", "\thidden_size", "5: not valid YAML"),
        (GOOD, "", "1: family: the file is empty"),
        (GOOD, "family: a\nmodels: []", "2: models: expected at least one model"),
        (GOOD, "[" * 17 + "]" * 17, "1: expected at most 16 levels of nesting"),
        (GOOD, "[" * 100_000, "nesting"),
        (GOOD, "a: &a [*a]", "1: the alias *a stands inside its own anchor"),
        (
            GOOD,
            "a0: &a0 1\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30)),
            "values",
        ),
        (GOOD, "#" * (2 << 20), "expected at most 1048576 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_reported_by_place_key_and_expectation(write, old, new, message):
    path = write(GOOD.replace(old, new, 1))
    with pytest.raises(ShapeError) as caught:
        read_shape_file(path)
    assert str(caught.value).startswith(f"{path}:")
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("\ufeff" + GOOD, "a.yaml"),
        (GOOD.replace("\n", "\r\n"), "a.YAML"),
        (GOOD.encode("utf-16"), "a.Yml"),
        (GOOD + "    head_dim: null\n", "a.yml"),
        (GOOD.replace("    hidden_size: 384", "    <<: {hidden_size: 384, vocab_size: 1}"), "a.yaml"),
    ],
    ids=["bom", "crlf", "utf-16", "null", "merge"],
)
def test_files_as_people_save_them(write, content, name):
    model = find_listed(load_catalog([write(content, name).parent]), "Acme-1")
    assert (model.dimensions, len(model.tiles)) == (ACME, 1)


def test_two_files_may_not_share_a_name(write):
    write(GOOD, "a.yaml")
    with pytest.raises(ShapeError, match=r"b\.yaml:3: name: .* is at .*a\.yaml:3"):
        load_catalog([write(GOOD, "b.yaml").parent])


def test_corrupt_files_give_messages(write):
    rng, refused = random.Random(0), 0
    for _ in range(1500):
        data = bytearray(GOOD.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 9])] = rng.choice(
                [b"", b"<<", rng.randbytes(1), *(bytes([c]) for c in b"&*![]{}:-?|'\n")]
            )
        path = write(bytes(data[: rng.choice([len(data), rng.randrange(len(data))])]))
        try:
            read_shape_file(path)
        except ShapeError as error:
            assert str(error).startswith(str(path))
            refused += 1
    assert refused > 1000
