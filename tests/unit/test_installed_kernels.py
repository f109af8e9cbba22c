"""The stamp of the kernel library, which every run reads."""

import subprocess
import sys

from tritforge.host.paths import KERNEL_LIBRARY, ROOT, Home
from tritforge.kernels.installed import installed_isa, stamp_library


def test_asking_imports_nothing_slow():
    code = "import sys, tritforge.kernels.installed; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "codegen", text=True).split()
    assert {"numpy", "jinja2", "yaml", "tritforge.kernels.installed"} & set(loaded) == {
        "tritforge.kernels.installed"
    }


def test_a_stamp_vouches_for_one_library_from_one_set_of_templates(tmp_path, monkeypatch):
    home = Home(tmp_path, tmp_path)
    home.bin.mkdir(parents=True)
    (home.bin / KERNEL_LIBRARY).write_text("ours")
    assert installed_isa(home) is None
    stamp_library(home, "neon", "a recipe")
    assert installed_isa(home) == "neon"

    for changed in ("templates_digest", "cpu_signature"):
        with monkeypatch.context() as patch:
            patch.setattr(f"tritforge.kernels.installed.{changed}", lambda: "another")
            assert installed_isa(home) is None
    (home.bin / KERNEL_LIBRARY).write_text("another version's")
    assert installed_isa(home) is None
