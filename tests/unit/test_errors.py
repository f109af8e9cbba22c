"""Every error that we raise has a cause and a remedy, worded for the way in that was used."""

import ast

import pytest

from tritforge.host import advice
from tritforge.host.advice import WayIn
from tritforge.host.paths import ROOT

SOURCES = {path: ast.parse(path.read_bytes()) for path in sorted((ROOT / "codegen").rglob("*.py"))}
OUR_ERRORS = {
    node.name
    for tree in SOURCES.values()
    for node in ast.walk(tree)
    if isinstance(node, ast.ClassDef) and node.name.endswith("Error")
}


def test_no_error_is_made_without_a_remedy():
    made = [
        (f"{path.relative_to(ROOT)}:{node.lineno}", {keyword.arg for keyword in node.keywords})
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in OUR_ERRORS
    ]
    assert len(made) > 100
    assert [place for place, keywords in made if "remedy" not in keywords] == []


@pytest.mark.parametrize(
    ("way", "option", "set_up"),
    [
        (WayIn(["-q", "-md"], launcher=True), "-q f16", "`python setup_env.py -md 'a b' --ternarize`"),
        (
            WayIn(["-m"], model="x/y"),
            "`tritforge setup -md x/y -q f16`",
            "`tritforge setup -md 'a b' --ternarize`",
        ),
        (WayIn(python=True), "quant='f16'", "tritforge.setup(model='a b', ternarize=True)"),
    ],
)
def test_advice_names_only_what_that_way_in_has(way, option, set_up, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("shutil.which", lambda name: name)
    with advice.coming_in_by(way):
        assert advice.option("-q", "f16") == option
        assert advice.set_up(("-md", "a b"), ("--ternarize", None)) == set_up
