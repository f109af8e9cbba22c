"""What `doctor` and `clean` make of large downloads and of models that think."""

import pytest

from gguf_samples import republish
from random_ggufs import random_gguf
from shape_files import list_bonsai_2
from tritforge.host.paths import Home
from tritforge.runtime import sizing
from tritforge.store.hub import RECEIPT
from tritforge.store.last_model import Selection, remember
from tritforge.upkeep.cleaning import find_disposable
from tritforge.upkeep.diagnosis import _model


@pytest.mark.parametrize(("free", "context", "status"), [(10**10, 32768, "ok"), (10**8, 4096, "warning")])
def test_doctor_tells_the_context_that_the_memory_allows(tmp_path, monkeypatch, free, context, status):
    home, plain = Home.find(root=tmp_path), random_gguf(tmp_path / "plain.gguf", "bonsai-2", "ptq1_0")
    remember(
        home, Selection(republish(plain, tmp_path / "m.gguf", changes={"qwen35.context_length": 262144}))
    )
    list_bonsai_2(home)
    monkeypatch.setattr(sizing, "available_memory", lambda: free)
    finding = _model(home)
    assert finding.found.endswith(f"on tq1_0 kernels, with {context} tokens of context")
    assert finding.status == status


def test_clean_frees_an_interrupted_download_but_only_one_of_ours(tmp_path):
    home = Home.find(root=tmp_path)
    halves = [home.models / name / ".cache/huggingface/download/x.incomplete" for name in ("ours", "theirs")]
    for half in halves:
        half.parent.mkdir(parents=True)
        half.write_bytes(b"half")
    for name in (RECEIPT, "m-PQ2_0.gguf"):
        (home.models / "ours" / name).touch()
    assert [(item.path, item.size) for item in find_disposable(home)] == [(halves[0], 4)]
