"""A converted file holds the checkpoint's numbers, and converting never costs the user a file."""

import errno
import hashlib
import os
import shutil
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

import tritforge
from gguf_samples import Recorder, decoded, metadata, republish, tensor_bytes, tensor_types
from tiny_models import TINY, adjacent_pair_order, build, build_llama2c
from tritforge.bench.synth import synthesize
from tritforge.checkpoint import stored
from tritforge.convert.conversion import convert_file, ensure_gguf
from tritforge.convert.model import open_model
from tritforge.errors import ModelError, TritforgeError
from tritforge.host.files import replacing
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.host.progress import SILENT, Reporter

Q = "model.layers.0.self_attn.q_proj.weight"


def convert(folder, quant="i2_s", embd_type=None, reporter=SILENT, **options):
    model = open_model(folder, **options)
    output = folder / f"ggml-model-{quant}.gguf"
    return ensure_gguf(model, output, quant=quant, embd_type=embd_type, reporter=reporter)


def expected_tensors(tiny, architecture="llama"):
    """The real weights under the names that the gguf package gives them, with q and k paired for llama."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, tiny.dimensions.num_hidden_layers)
    expected = {}
    for name, weights in tiny.weights.items():
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            weights = weights[adjacent_pair_order(len(weights), tiny.dimensions.head_dim)]
        sub_norm = "attn_sub_norm" if "self_attn" in name else "ffn_sub_norm"
        expected[names.get_name(name, [".weight"]) or f"blk.{name.split('.')[2]}.{sub_norm}.weight"] = weights
    return expected


def assert_holds(path, expected, *, rtol):
    """For files with F16 tables, which hold all but the tiniest bfloat16 values exactly."""
    actual = decoded(path)
    assert actual.keys() == expected.keys()
    for name, weights in expected.items():
        np.testing.assert_allclose(actual[name], weights, rtol=rtol, atol=1e-7, err_msg=name)


def projection_types(path):
    return {
        kind for name, kind in tensor_types(path).items() if name.startswith("blk") and "norm" not in name
    }


@pytest.fixture(autouse=True)
def several_slabs(monkeypatch):
    monkeypatch.setattr(stored, "SLAB_WEIGHTS", 50_000)


@pytest.mark.parametrize(
    ("dialect", "architecture", "tied", "shards", "head_dim"),
    [
        ("packed", "llama", False, 1, 64),
        ("packed", "llama", True, 3, 96),
        ("packed-multiply", "bitnet-b1.58", True, 1, 64),
        ("unpacked", "bitnet-b1.58", False, 2, 32),
        ("latent", "bitnet-b1.58", True, 1, 64),
        ("latent-unmarked", "bitnet", True, 2, 64),
        ("ternary-floats", "llama", False, 1, 64),
    ],
)
def test_i2s_holds_exactly_the_real_weights(tmp_path, dialect, architecture, tied, shards, head_dim):
    dimensions = replace(TINY, head_dim=head_dim)
    tiny = build(
        tmp_path, dialect, architecture=architecture, tied=tied, shards=shards, dimensions=dimensions
    )
    path = convert(tmp_path, embd_type="f16").path
    assert_holds(path, expected_tensors(tiny, architecture), rtol=0)
    assert projection_types(path) == {"I2_S"}
    values = metadata(path)
    assert values["general.architecture"] == architecture
    assert values[f"{architecture}.attention.key_length"] == head_dim
    assert values[f"{architecture}.rope.dimension_count"] == head_dim


def test_the_bundled_model_has_the_ternary_bytes_that_bitnet_cpp_writes(tmp_path):
    """The hash is of bitnet.cpp's own file: each I2_S tensor's codes and scale, sorted by name."""
    path = convert_file(BUNDLED_MODEL, tmp_path / "out.gguf", quant="i2_s").path
    types = tensor_types(path)
    ternary = [data[:-28] for name, data in sorted(tensor_bytes(path).items()) if types[name] == "I2_S"]
    assert hashlib.sha256(b"".join(ternary)).hexdigest() == (
        "2caa443c358c178be1f3488ebbc04264316422994f7c21e3eb820e0a53fdb36c"
    )


def test_table_kernels_get_the_same_tensors_and_a_key(tmp_path):
    build(tmp_path)
    plain = convert(tmp_path).path
    assert len(tensor_bytes(plain)["blk.0.attn_q.weight"]) == 16416
    assert "tritforge.kernel" not in metadata(plain)
    assert metadata(plain)["tritforge.format_version"] == 1
    for kernel in ("tl1", "tl2"):
        path = convert(tmp_path, kernel).path
        assert (tensor_bytes(path), metadata(path)["tritforge.kernel"]) == (tensor_bytes(plain), kernel)


@pytest.mark.parametrize(
    ("quant", "inner", "types"),
    [
        ("tq2_0", 512, {"TQ2_0"}),
        ("tq2_0", 576, {"TQ2_0", "Q4_0"}),
        ("tq2_0", 172, {"TQ2_0", "F16"}),
        ("q4_0", 512, {"Q4_0"}),
        ("q8_0", 512, {"Q8_0"}),
        ("f16", 172, {"F16"}),
    ],
)
@pytest.mark.parametrize("dialect", ["packed", "ternary-floats"])
def test_stock_types_keep_ternary_values(tmp_path, dialect, quant, inner, types):
    tiny, reporter = build(tmp_path, dialect, dimensions=replace(TINY, intermediate_size=inner)), Recorder()
    path = convert(tmp_path, quant, "f16", reporter).path
    assert_holds(path, expected_tensors(tiny), rtol=2**-11)
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors} == types | {"F16", "F32"}
    assert [str(inner) in warning for warning in reporter.warnings] == [True] * (len(types) - 1)


def test_i2s_blocks_may_straddle_rows_but_must_be_whole(tmp_path):
    tiny = build(tmp_path / "fits", dimensions=replace(TINY, intermediate_size=172))
    assert_holds(convert(tiny.folder, embd_type="f16").path, expected_tensors(tiny), rtol=0)
    build(tmp_path / "odd", "latent", dimensions=replace(TINY, intermediate_size=170))
    with pytest.raises(ModelError, match=r"ffn_down.* is 256x170"):
        convert(tmp_path / "odd")


def test_several_scales_that_a_sample_misses_need_tq2_0(tmp_path):
    tiny = build(tmp_path, "ternary-floats", edit=lambda tensors: tensors[Q][1:9].__imul__(2))
    tiny.weights[Q][1:9] *= 2
    with pytest.raises(ModelError, match=r"several scales.*tq2_0"):
        convert(tmp_path)
    assert_holds(convert(tmp_path, "tq2_0", "f16").path, expected_tensors(tiny), rtol=0)


@pytest.mark.parametrize("quant", ["i2_s", "tq2_0"])
def test_one_weight_that_is_not_ternary_stops_the_conversion(tmp_path, quant):
    last = "model.layers.1.mlp.down_proj.weight"
    build(tmp_path, "ternary-floats", edit=lambda tensors: tensors[last].__setitem__((-1, -1), 2**-9))
    with pytest.raises(ModelError, match=r"down.* is not ternary"):
        convert(tmp_path, quant)
    assert not list(tmp_path.glob("*.gguf*"))


@pytest.mark.parametrize("quant", ["i2_s", "tl1", "tl2", "tq2_0"])
def test_an_ordinary_model_is_rounded_only_on_request(tmp_path, quant):
    build(tmp_path, "float")
    with pytest.raises(ModelError, match=r"not trained ternary.*--ternarize"):
        convert(tmp_path, quant)
    assert convert(tmp_path, quant, ternarize=True).converted


@pytest.mark.parametrize(("quant", "error"), [("f16", 1e-6), ("q8_0", 0.01), ("q4_0", 0.1)])
def test_float_models_convert_within_their_type_s_error(tmp_path, quant, error):
    tiny = build(tmp_path, "float")
    path = convert(tmp_path, quant).path
    actual = decoded(path)
    assert projection_types(path) == {quant.upper()}
    for name, weights in expected_tensors(tiny).items():
        assert np.linalg.norm(actual[name] - weights) < error * np.linalg.norm(weights), name


@pytest.mark.parametrize("tied", [True, False])
def test_llama2c_converts(tmp_path, tied):
    tiny = build_llama2c(tmp_path, tied=tied)
    path = convert(tmp_path, "f16").path
    assert_holds(path, expected_tensors(tiny), rtol=0)
    assert metadata(path)["tokenizer.ggml.tokens"][3] == "<0x00>"
    assert open_model(tmp_path).tokenizer_folder is None


@pytest.mark.parametrize(
    ("hidden", "asked", "written", "warnings"),
    [(256, None, "Q8_0", 0), (256, "q4_0", "Q4_0", 0), (80, None, "F16", 0), (80, "q8_0", "F16", 1)],
)
def test_embedding_types(tmp_path, hidden, asked, written, warnings):
    build(tmp_path, dimensions=replace(TINY, hidden_size=hidden))
    reporter = Recorder()
    types = tensor_types(convert(tmp_path, embd_type=asked, reporter=reporter).path)
    assert (types["token_embd.weight"], types["output.weight"]) == (written, written)
    assert len(reporter.warnings) == warnings


@pytest.mark.parametrize(
    ("name", "value", "quant"), [("lm_head.weight", 2.0**17, "i2_s"), (f"{Q}_scale", 2.0**30, "tq2_0")]
)
def test_numbers_that_float16_cannot_hold_are_refused(tmp_path, name, value, quant):
    build(tmp_path, edit=lambda tensors: tensors[name].fill(value))
    with pytest.raises(ModelError, match="range of float16"):
        convert(tmp_path, quant, "f16")


@pytest.mark.parametrize("config", [{"rope_theta": 1000000}, {"rope_parameters": {"rope_theta": 1000000}}])
def test_the_rope_base_is_recorded_in_either_spelling(tmp_path, config):
    build(tmp_path, config=config)
    assert metadata(convert(tmp_path).path)["llama.rope.freq_base"] == 1e6


def test_rope_scaling_is_recorded(tmp_path):
    build(tmp_path / "linear", config={"rope_scaling": {"type": "linear", "factor": 4}})
    assert metadata(convert(tmp_path / "linear").path)["llama.rope.scaling.factor"] == 4
    bounds = {"low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}
    build(tmp_path / "llama3", config={"rope_scaling": {"rope_type": "llama3", "factor": 8, **bounds}})
    divisors = decoded(convert(tmp_path / "llama3").path)["rope_freqs.weight"]
    assert (len(divisors), divisors[0], divisors[-1]) == (32, 1, 8)


@pytest.mark.parametrize("class_architecture", ["bitnet", "bitnet-b1.58"])
@pytest.mark.parametrize(("activation", "architecture"), [("silu", "bitnet"), ("relu2", "bitnet-b1.58")])
def test_the_activation_comes_from_the_config(tmp_path, class_architecture, activation, architecture):
    build(tmp_path, "latent", architecture=class_architecture, config={"hidden_act": activation})
    assert metadata(convert(tmp_path).path)[f"{architecture}.hidden_activation"] == activation


@pytest.mark.parametrize(
    ("architecture", "tied", "head_dim", "reason"),
    [
        ("bitnet-b1.58", True, 64, "squared ReLU"),
        ("bitnet", False, 64, "head"),
        ("bitnet", True, 128, "head_dim"),
    ],
)
def test_tq2_0_is_not_written_where_stock_llama_cpp_would_be_wrong(
    tmp_path, architecture, tied, head_dim, reason
):
    build(tmp_path, architecture=architecture, tied=tied, dimensions=replace(TINY, head_dim=head_dim))
    for source in (tmp_path, convert(tmp_path).path):
        with pytest.raises(ModelError, match=f"wrongly.*{reason}"):
            convert_file(source, tmp_path / "out.gguf", quant="tq2_0")
    assert not (tmp_path / "out.gguf").exists()


def test_a_trainer_s_folder_converts_by_its_config_and_runs_none_of_its_code(tmp_path):
    folder = tmp_path / "Falcon-E-3B" / "checkpoint-7"
    tiny = build(folder, "latent", config={"auto_map": {"AutoModelForCausalLM": "modeling.Model"}})
    for name in (
        "optimizer.pt",
        "optimizer.safetensors",
        "rng_state.pth",
        "training_args.bin",
        "trainer_state.json",
    ):
        (folder / name).write_bytes(b"\x80\x02 clutter")
    (folder / "modeling.py").write_text("raise SystemExit", encoding="utf-8")
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}!", encoding="utf-8")
    path = convert(folder, embd_type="f16").path
    assert_holds(path, expected_tensors(tiny), rtol=0)
    assert metadata(path)["tokenizer.chat_template"] == "{{ messages[0].content }}!"


def test_work_is_done_only_when_the_source_or_an_option_changes(tmp_path):
    folder, reporter = build(tmp_path / "a modèle").folder, Recorder()
    sources = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}
    assert [convert(folder, reporter=reporter).converted for _ in range(2)] == [True, False]
    assert reporter.progress[-1][0] == reporter.progress[-1][1]
    assert sources == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in sources}
    assert str(tmp_path).encode() not in convert(folder).path.read_bytes()

    folder = folder.rename(tmp_path / "moved")
    assert not convert(folder).converted
    for name in ("model.safetensors", "config.json", "tokenizer.json"):
        os.utime(folder / name, (1, 1))
        assert not convert(folder).converted
        (folder / name).write_bytes((folder / name).read_bytes() + b" ")
        assert convert(folder).converted
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}", encoding="utf-8")
    assert convert(folder).converted
    assert convert(folder, embd_type="q4_0").converted
    assert [path.name for path in folder.glob("*.gguf*")] == ["ggml-model-i2_s.gguf"]


def test_a_current_file_is_recognised_without_the_slow_packages(tmp_path):
    path = convert(build(tmp_path).folder).path
    script = (
        "import sys; from pathlib import Path; out = Path(sys.argv[1]);"
        "from tritforge.convert.conversion import ensure_gguf, open_model;"
        "print(ensure_gguf(open_model(out.parent), out, quant='i2_s').converted,"
        " [name for name in ('gguf', 'huggingface_hub', 'tokenizers') if name in sys.modules])"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, path],
        cwd=Path(tritforge.__file__).parents[1],
        capture_output=True,
        encoding="utf-8",
    )
    assert result.stdout == "False []\n", result.stderr


def test_files_that_we_did_not_write_are_kept(tmp_path):
    ours = convert(build(tmp_path).folder).path
    published = republish(ours, tmp_path / "published").read_bytes()
    strangers = {"ggml-model-i2_s.old.gguf": published, "ggml-model-i2_s.old1.gguf": ours.read_bytes()[:-100]}
    for kept_as, content in strangers.items():
        ours.write_bytes(content)
        reporter = Recorder()
        assert convert(tmp_path, reporter=reporter).converted
        assert kept_as in reporter.warnings[0]
    assert {name: (tmp_path / name).read_bytes() for name in strangers} == strangers


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "."])
def test_the_output_cannot_be_a_source_or_a_folder(tmp_path, name):
    build(tmp_path)
    with pytest.raises(ModelError, match=r"source itself|is a folder"):
        convert_file(tmp_path, tmp_path / name, quant="i2_s")


@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt, None),
        (OSError(errno.ENOSPC, "No space left on device"), OSError, "No space.*i2_s.gguf"),
    ],
)
def test_an_interrupted_conversion_loses_nothing(tmp_path, fault, raised, message):
    class FailingHalfway(Reporter):
        @contextmanager
        def step(self, title):
            def advance(done, total):
                if done > total / 2:
                    raise fault

            yield advance

    build(tmp_path)
    output = tmp_path / "ggml-model-i2_s.gguf"
    output.write_bytes(b"the user's")
    with pytest.raises(raised, match=message):
        convert(tmp_path, reporter=FailingHalfway())
    assert [path.read_bytes() for path in tmp_path.glob("*.gguf*")] == [b"the user's"]
    with replacing(tmp_path / "other") as partial:
        partial.touch()
    output.with_name(partial.name.replace("other", output.name)).write_bytes(b"what a kill leaves")
    assert "blk.1.ffn_down.weight" in tensor_types(convert(tmp_path).path)
    assert not list(tmp_path.glob("*.partial"))


def test_free_space_is_checked_before_writing(tmp_path, monkeypatch):
    build(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000))
    reporter = Recorder()
    with pytest.raises(TritforgeError, match=r"needs \d+ MB and its disk has 0 MB free"):
        convert(tmp_path, reporter=reporter)
    assert not reporter.progress


@pytest.mark.slow
def test_memory_does_not_grow_with_layers_or_table_size(tmp_path):
    def peak(name, **changes):
        synthesize(replace(TINY, **changes), tmp_path / name)
        tracemalloc.start()
        try:
            convert(tmp_path / name)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak("imports")
    wide = {"hidden_size": 1024, "intermediate_size": 1024}
    small = peak("small", num_hidden_layers=4, **wide)
    assert peak("deep", num_hidden_layers=64, **wide) < 1.5 * small
    table_bytes = 2048 * 4096 * 2
    assert peak("table", vocab_size=2048, hidden_size=4096, intermediate_size=64) < table_bytes / 2
