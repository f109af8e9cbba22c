"""`export`, as far as it can be judged without Ollama. tests/platforms/test_ollama.py runs the result."""

import json
import re

import pytest

from gguf_samples import republish
from random_ggufs import random_gguf
from tiny_models import build
from tritforge.export.go_template import Frame
from tritforge.formats.gguf_header import read_header


def export(user, model, *words, **options):
    return user.tritforge("export", model, "--to", "ollama", "-o", "out", *words, **options)


def types_in(user):
    return {tensor.type_name for tensor in read_header(user.cwd / "out/model.gguf").tensors}


def test_the_folder_has_stock_types_the_template_and_the_stops(ready):
    assert export(ready, "tiny-ternary-chat").stdout == "ollama create tiny-ternary-chat -f out/Modelfile\n"
    modelfile = (ready.cwd / "out/Modelfile").read_text("utf-8")
    assert types_in(ready) == {"Q2_K", "Q8_0", "F32"}
    assert re.findall(r'PARAMETER stop "(.*)"', modelfile) == ["<|im_end|>", "<|end_of_text|>"]
    assert (
        "PARAMETER repeat_penalty 1\n" in modelfile and r'"<|im_end|>\n<|im_start|>assistant\n"' in modelfile
    )

    export(ready, random_gguf(ready.cwd / "bonsai.gguf", "ternary-bonsai"))
    assert types_in(ready) == {"Q4_0", "F32"}
    (ready.cwd / "out/Modelfile").write_text(modelfile + "SYSTEM mine\n", "utf-8")
    assert "would be overwritten" in export(ready, "tiny-ternary-chat", status=1).stderr


def test_a_files_own_sampling_is_exported(user):
    model = random_gguf(user.cwd / "m.gguf", "ternary-bonsai")
    export(user, republish(model, user.cwd / "own.gguf", changes={"general.sampling.temp": 0.25}))
    assert "PARAMETER temperature 0.25\n" in (user.cwd / "out/Modelfile").read_text("utf-8")


def squared_relu(user):
    return build(user.cwd / "2b4t", "packed-multiply", architecture="bitnet-b1.58", tied=True).folder


def own_tokenizer(user):
    folder = user.copy_of_demo()
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    split = {"type": "Split", "pattern": {"Regex": "[aeiou]"}, "behavior": "Isolated", "invert": False}
    tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, tokenizer["pre_tokenizer"]]}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def test_a_template_that_does_more_than_frame_turns_is_left_to_the_file(ready, user):
    template = "{% for m in messages %}{{ loop.index }} {{ m.content }}\n{% endfor %}"
    model = republish(ready.gguf, user.cwd / "m.gguf", changes={"tokenizer.chat_template": template})
    assert "needs Ollama 0.30" in export(user, model).stderr
    assert "TEMPLATE" not in (user.cwd / "out/Modelfile").read_text("utf-8")
    exported = read_header(user.cwd / "out/model.gguf").metadata["tokenizer.chat_template"]
    assert re.fullmatch(r"\{#[^#]{200,}#\}\n" + re.escape(template), exported)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (squared_relu, "squared ReLU"),
        (own_tokenizer, "lacks this tokenizer"),
        (lambda user: random_gguf(user.cwd / "m.gguf", "bonsai-2"), "Hadamard"),
    ],
)
def test_what_ollama_would_compute_wrongly_is_refused_unless_forced(user, make, why):
    model = make(user)
    assert re.search(f"error: Ollama would compute .*{why}.* --force", export(user, model, status=1).stderr)
    assert not (user.cwd / "out").exists()
    assert re.search(f"warning: Ollama will compute .*{why}", export(user, model, "--force").stderr)
    assert (user.cwd / "out/model.gguf").is_file()


def test_a_templates_text_stays_text_in_the_modelfile():
    text = Frame(*['"""{{ .Secret }}\n'] * 6).in_go()
    assert '"""' not in text and r'{{- "\"\"\"{{ .Secret }}\n" }}' in text
