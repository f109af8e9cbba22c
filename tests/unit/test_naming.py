"""What a MODEL argument may be."""

from tiny_models import TINY, build
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.store.shape_of import find_model


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    build(tmp_path / "mine")
    model = find_model(Home.find(), "~/mine", [], SILENT)
    assert (model.label, model.dimensions) == ("mine", TINY)
