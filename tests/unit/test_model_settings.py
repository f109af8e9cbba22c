"""A shape file's sampling and context, and which GGUF files get them."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from random_ggufs import random_gguf
from tritforge.architectures.base import Kind
from tritforge.errors import ShapeError
from tritforge.formats.gguf_header import Header, TensorInfo, read_header
from tritforge.host.outputs import Output
from tritforge.host.paths import SHAPES, Home
from tritforge.shapes.catalog import find_listed, load_shipped
from tritforge.shapes.saving import save_tiles
from tritforge.shapes.settings import ModelSettings
from tritforge.shapes.shape_file import read_shape_file
from tritforge.shapes.tiles import Tile
from tritforge.store.model_settings import model_settings

SHIPPED = load_shipped()

ACME = """\
family: acme
sampling: {temperature: 0.6, top_k: 30}
context: 4096
models:
  - name: Acme
    architectures: [Qwen3ForCausalLM]
    hidden_size: 256
    intermediate_size: 512
    num_hidden_layers: 2
    num_attention_heads: 4
    num_key_value_heads: 2
    vocab_size: 515
    weights: [q2_0]
    sampling:
      temperature: 0.3
    sampling_no_think: {top_p: 0.5}
"""
ACME_SETTINGS = ModelSettings("Acme", {"temperature": 0.3, "top_k": 30}, {"top_p": 0.5}, 4096)


@pytest.fixture
def home(tmp_path):
    home = Home.find(root=tmp_path / "home")
    home.shapes.mkdir(parents=True)
    return home


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    return read_header(random_gguf(tmp_path_factory.mktemp("acme") / "m.gguf", "ternary-bonsai"))


def published(name, weights=None, metadata=(), file="m.gguf", **dimensions):
    """The header of a listed model's file, or of one that differs in these ways."""
    model = find_listed(SHIPPED, name)
    kind, stored, sizes = model.architecture, model.published, replace(model.dimensions, **dimensions)
    weights = weights or stored.weights[0]
    keys = {f"{kind.name}.{key}": value for key, value in kind.gguf_keys(kind.usual_config(sizes)).items()}
    keys |= {"general.architecture": kind.name, "general.name": name, **dict(metadata)}
    if stored.rotation_block:
        keys["prism.hadamard.block_size"] = stored.rotation_block
    gates = weights if stored.gates == "low_bit" else stored.gates or "f32"
    types = {
        f"blk.0.{tensor.gguf_name}": weights if tensor.kind is Kind.MATRIX else gates
        for tensor in kind.tensors(sizes, 0)
    }
    tensors = tuple(TensorInfo(Path(), key, (), 0, 0, 0, held.upper()) for key, held in types.items())
    return Header(Path(file), keys, {}, tensors)


def advice(temperature, top_p, min_p=0, presence_penalty=0):
    return {"top_k": 20} | locals()


@pytest.mark.parametrize("name", [model.name for model in SHIPPED])
def test_every_listed_model_is_told_from_the_others_without_its_name(home, name):
    assert model_settings(home, published(name)).name == name


@pytest.mark.parametrize(
    ("name", "sampling", "no_think", "thinks"),
    [
        ("Bonsai-1.7B", advice(0.5, 0.85), {}, False),
        ("Ternary-Bonsai-8B", advice(0.5, 0.85), {}, False),
        ("Bonsai-27B", advice(0.7, 0.95), {}, True),
        ("Ternary-Bonsai-27B", advice(0.7, 0.95), {}, True),
        ("Ternary-Bonsai-2-9B", advice(1, 0.95, 0, 1), advice(0.7, 0.8, 0, 1.5), True),
        ("Ternary-Bonsai-2-27B", advice(1, 0.95, 0.05), advice(0.7, 0.8, 0, 1.5), True),
        ("Ternary-Bonsai-2.5-27B", advice(1, 0.95, 0.05), advice(0.7, 0.8, 0, 1.5), True),
        ("Maple", advice(1, 0.95), {}, True),
        ("BitNet-Embedding-0.6B", {}, {}, False),
        ("BitCPM-1B", {}, {}, False),
    ],
)
def test_the_makers_advice(home, name, sampling, no_think, thinks):
    effort = "medium" if name in ("Ternary-Bonsai-2-27B", "Ternary-Bonsai-2.5-27B") else None
    expected = ModelSettings(name, sampling, no_think, thinks=thinks, effort=effort)
    if "27B" in name or "Bonsai-2-" in name:
        repo = f"prism-ml/{name}-{'GGUF' if '2.5' in name else 'gguf'}"
        expected = replace(expected, mmproj=f"{name}-mmproj-Q8_0.gguf", mmproj_repo=repo)
    assert replace(model_settings(home, published(name)), tools=False, download=None) == expected


@pytest.mark.parametrize(
    "header",
    [
        published("Ternary-Bonsai-2-2B", num_hidden_layers=28, file="Ternary-Bonsai-2-2B.gguf"),
        published("Ternary-Bonsai-1.7B", vocab_size=151936),
        published("Ternary-Bonsai-1.7B", "f16"),
        published("Bonsai-27B", "q4_k"),
        published("Llama3-8B-1.58", "q4_k"),
        published("Maple", metadata={"maple.block_count": "many"}),
        Header(Path("m.gguf"), {}, {}, ()),
    ],
)
def test_a_stranger_gets_nothing(home, header):
    assert model_settings(home, header) == ModelSettings()


def test_an_unknown_architecture_is_not_taken_for_llama(home):
    header = published("TriLM-3.9B")
    keys = {key.replace("llama.", "olmo."): value for key, value in header.metadata.items()}
    assert not model_settings(home, replace(header, metadata=keys | {"general.architecture": "olmo"})).name


@pytest.mark.parametrize(
    ("template", "thinks"),
    [
        ("{% if enable_thinking is false %}<think></think>{% endif %}", True),
        ("{{ content.split('</think>')[-1] }}assistant\n<think>\n", True),
        ("assistant\n<think>\n\n</think>\n\n", False),
        ("assistant\n", False),
    ],
)
def test_the_template_says_whether_a_stranger_thinks(home, template, thinks):
    header = published("Bonsai-4B", "f16", {"tokenizer.chat_template": template})
    assert model_settings(home, header) == ModelSettings(thinks=thinks)


def test_a_shape_file_overrules_the_template(home, acme):
    (home.shapes / "acme.yaml").write_text("thinks: true\n" + ACME + "    thinks: false\n")
    header = replace(acme, metadata=acme.metadata | {"tokenizer.chat_template": "<think>"})
    assert not model_settings(home, header).thinks


def test_dropping_editing_and_removing_a_file_take_effect_at_once(home, acme):
    file = home.shapes / "acme.yaml"
    assert model_settings(home, acme) == ModelSettings()
    file.write_text(ACME)
    assert model_settings(home, acme) == model_settings(home, acme) == ACME_SETTINGS
    before = file.stat()
    file.write_text(ACME.replace("0.3", "0.4"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert model_settings(home, acme).sampling["temperature"] == 0.4
    file.unlink()
    assert model_settings(home, acme) == ModelSettings()


def test_a_model_without_the_key_weights_may_be_a_float_one(home):
    sizes = yaml.safe_load((SHAPES / "llama-8b.yaml").read_text())["models"][0]
    del sizes["weights"]
    listing = {"family": "meta", "context": 5000, "models": [sizes | {"name": "Llama-3"}]}
    (home.shapes / "meta.yaml").write_text(yaml.safe_dump(listing))
    assert model_settings(home, published("Llama3-8B-1.58", "q4_k")) == ModelSettings("Llama-3", context=5000)


def test_names_tell_a_fine_tune_from_its_base(home):
    (home.shapes / "mine.yaml").write_text((SHAPES / "maple.yaml").read_text().replace(": Maple", ": Mine"))
    files = {"maple-TQ2_0.gguf": "Maple", "maple/m.gguf": "Maple", "mine.gguf": "Mine", "m.gguf": "Mine"}
    for file, name in files.items():
        assert model_settings(home, published("Maple", file=file)).name == name


def test_a_copy_that_holds_only_tiles_keeps_the_shipped_settings(home):
    expected = model_settings(home, published("Maple"))
    models = yaml.safe_load((SHAPES / "maple.yaml").read_text())["models"]
    (home.shapes / "maple.yaml").write_text(yaml.safe_dump({"family": "maple", "models": models}))
    assert model_settings(home, published("Maple")) == expected
    with (home.shapes / "maple.yaml").open("a") as file:
        file.write("sampling: {top_k: 0}\n")
    assert model_settings(home, published("Maple")).sampling == expected.sampling | {"top_k": 0}


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_nothing(home, acme):
    (home.shapes / "acme.yaml").write_text(ACME)
    home.build.mkdir()
    home.output(Output.MODEL_SETTINGS).touch()  # which stops even root from writing below it
    assert model_settings(home, acme) == ACME_SETTINGS
    home.output(Output.MODEL_SETTINGS).unlink()
    model_settings(home, acme)
    (cache,) = home.output(Output.MODEL_SETTINGS).iterdir()
    for damage in (b"", b"[]", b"null", b"\xff", cache.read_bytes().replace(b"context", b"c")):
        cache.write_bytes(damage)
        assert model_settings(home, acme) == ACME_SETTINGS


def test_a_warm_start_imports_neither_yaml_nor_numpy(home, acme):
    (home.shapes / "acme.yaml").write_text(ACME)
    model_settings(home, acme)
    program = (
        "import sys; from pathlib import Path; from tritforge.host.paths import Home;"
        "from tritforge.formats.gguf_header import read_header;"
        "from tritforge.store.model_settings import model_settings;"
        "found = model_settings(Home.find(root=sys.argv[1]), read_header(Path(sys.argv[2])));"
        "print(found, {'yaml', 'numpy'} & set(sys.modules))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program, home.root, acme.path]
    assert subprocess.check_output(command, env=environment, text=True) == f"{ACME_SETTINGS} set()\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("temperature: -1", "15: temperature: expected a number from 0 to 10, found '-1'"),
        ("temperature: .nan", "temperature: expected a number"),
        ("temperature: 0,7", "temperature: expected a number"),
        ("temperature: '0.7'", "found '0.7' in quotes"),
        ("top_p: 95", "top_p: expected a number from 0 to 1,"),
        ("top_k: 0.5", "top_k: expected a whole number from 0 to"),
        ("repeat_penalty: 0", "repeat_penalty: expected a number from 0.1"),
        ("top-p: 0.9", "top-p: unknown key; remove it, or write top_p"),
        ("0.7", "sampling: expected a mapping with any of temperature, top_k"),
        ("{}\n    context: 32k", "16: context: expected a whole number"),
        ("{}\n    thinks: maybe", "thinks: expected true or false"),
    ],
)
def test_a_wrong_setting_is_named(home, acme, line, message):
    (home.shapes / "acme.yaml").write_text(ACME.replace("temperature: 0.3", line))
    with pytest.raises(ShapeError) as refusal:
        model_settings(home, acme)
    assert message in str(refusal.value)


@pytest.mark.parametrize(("text", "value"), [("5e-2", 0.05), ("-.5", -0.5), ("1", 1), ("0", 0), ("1.", 1)])
def test_numbers_as_people_write_them(home, acme, text, value):
    (home.shapes / "acme.yaml").write_text(ACME.replace("temperature: 0.3", f"presence_penalty: {text}"))
    assert model_settings(home, acme).sampling["presence_penalty"] == value


def test_saving_tiles_keeps_the_settings(home, acme):
    file = home.shapes / "acme.yaml"
    file.write_text(ACME + "thinks: false\n")
    (model,) = read_shape_file(file)
    tile = Tile("q2_0", "avx2", model.matmuls[0], 2, 16, 4)
    save_tiles(model, [tile])
    assert (read_shape_file(file)[0].tiles, model_settings(home, acme)) == ((tile,), ACME_SETTINGS)
