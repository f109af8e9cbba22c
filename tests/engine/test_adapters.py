"""PEFT adapters, converted and run beside ternary weights."""

import numpy as np
import pytest

from adapters import CASES, LOGITS, build_adapter
from engine_tools import call
from reference.cases import COLUMNS, SEQUENCES
from tiny_models import build
from tritforge.convert.adapter import convert_adapter
from tritforge.convert.conversion import convert_file
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.progress import SILENT


def converted(base, quant="i2_s"):
    return read_header(
        convert_file(base.folder, base.folder / "base.gguf", quant=quant, embd_type="f16").path
    )


@pytest.mark.parametrize("name", CASES)
def test_the_logits_are_those_of_transformers_and_peft(engine_bin, tmp_path, name):
    make, settings = CASES[name]
    base = make(tmp_path / "base")
    header = converted(base, "f16" if name == "float" else "i2_s")
    convert_adapter(
        build_adapter(tmp_path / "adapter", base, **settings), header, tmp_path / "a.gguf", SILENT
    )
    (tmp_path / "ids").write_text("\n".join(" ".join(map(str, ids)) for ids in SEQUENCES))

    def error(*adapter):
        call(
            engine_bin / "tritforge-logits",
            header.path,
            tmp_path / "ids",
            tmp_path / "out",
            1,
            3,
            "i2_s",
            *adapter,
        )
        expected = np.load(LOGITS)[name]
        found = np.fromfile(tmp_path / "out", np.float32).reshape(*expected.shape[:2], -1)[:, :, COLUMNS]
        return np.sqrt(np.mean((found - expected) ** 2)) / expected.std()

    assert error(tmp_path / "a.gguf") < (0.002 if name == "float" else 0.03)
    assert error() > 0.3


def renaming(old, new):
    return lambda tensors: tensors.update(
        {name.replace(old, new): tensors.pop(name) for name in list(tensors)}
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "use_dora = true"),
        ({"peft_type": "IA3"}, "peft_type"),
        ({"bias": "all"}, "bias"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa_niter_4"}, "path_initial_model"),
        ({"init_lora_weights": "astra"}, 'init_lora_weights = "astra"'),
        ({"init_lora_weights": "gaussian_svd"}, "init_lora_weights"),
        ({"kasa_config": {"beta": 0.1}}, "kasa_config"),
        ({"alpha_pattern": {"(": 1}}, "regular expressions"),
        ({"edit": dict.clear}, "holds no weights"),
        ({"edit": dict.popitem}, "lacks its other factor"),
        ({"edit": renaming("layers.1.", "layers.7.")}, "fits no matrix"),
        ({"edit": renaming("k_proj", "o_proj")}, "fits no matrix"),
        ({"edit": renaming("model.layers.0.self_attn.q_proj", "lm_head")}, "no LoRA factor of a layer"),
    ],
)
def test_an_adapter_that_would_be_computed_wrongly_is_refused(tmp_path, settings, message):
    base = build(tmp_path / "base")
    with pytest.raises(ModelError, match=message):
        convert_adapter(
            build_adapter(tmp_path / "a", base, **settings), converted(base), tmp_path / "a.gguf", SILENT
        )
    assert not (tmp_path / "a.gguf").exists()


def test_initialisations_that_keep_the_base_convert_alike(tmp_path):
    base = build(tmp_path / "base")
    header, files = converted(base), set()
    for init in (True, False, None, "Gaussian", "eva", "orthogonal", "mica"):
        adapter = build_adapter(tmp_path / str(init), base, init_lora_weights=init)
        convert_adapter(adapter, header, tmp_path / "a.gguf", SILENT)
        files.add((tmp_path / "a.gguf").read_bytes())
    assert len(files) == 1
