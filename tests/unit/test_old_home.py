"""An installed package's home moves out of the cache folder, once."""

import errno
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
import pytest

from tritforge.host import paths
from tritforge.host.old_home import settle_home
from tritforge.host.paths import Home
from tritforge.host.stamps import Stamp
from tritforge.store.built_shapes import shape_folders
from tritforge.store.last_model import last_use, note_use, recall

FILES = ("models/tiny/a.gguf", "models/tiny/.hidden", "model_shapes/mine.yaml", "more/b.yaml", "notes.txt")


def old_home(folder):
    home = Home.find(root=folder)
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name, "utf-8")
    Stamp.DEFAULT_MODEL.write(home.models, {"path": str(folder / FILES[0]), "kernel": "tl2"})
    Stamp.TILES.write(home.bin, {"folders": [str(folder / "more")]})
    note_use(home, folder / FILES[0])
    return folder


def assert_moved(old, new):
    home = Home.find(root=new)
    assert [(new / name).read_text("utf-8") for name in FILES] == list(FILES)
    assert (recall(home).path, recall(home).kernel) == (new / FILES[0], "tl2")
    assert shape_folders(home) == [new / "more"] and last_use(home, new / FILES[0])
    assert not old.exists() and not list(new.rglob("*.tritforge-*"))


@pytest.mark.parametrize("places", [("cache/tritforge", "data/tritforge"), ("tritforge/Cache", "tritforge")])
def test_an_installed_package_moves_it_once(tmp_path, monkeypatch, places):
    old, new = old_home(tmp_path / places[0]), tmp_path / places[1]
    monkeypatch.setattr(paths, "INSTALLED", True)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *names, **options: old)
    monkeypatch.setattr(platformdirs, "user_data_path", lambda *names, **options: new)
    monkeypatch.delenv("TRITFORGE_HOME", raising=False)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: Home.find().root, range(4))) == {new}
    assert_moved(old, new)

    (old / "models/later").mkdir(parents=True)
    assert Home.find().root == new and not (new / "models/later").exists()


@pytest.mark.parametrize("crosses_file_systems", [False, True])
def test_a_move_that_is_stopped_at_any_step_is_finished(tmp_path, monkeypatch, crosses_file_systems):
    steps_left = 0

    def step(function):
        def stoppable(source, *rest):
            nonlocal steps_left
            if (steps_left := steps_left - 1) == -1:
                raise KeyboardInterrupt
            if crosses_file_systems and function.__name__ == "rename" and source.parent != rest[0].parent:
                raise OSError(errno.EXDEV, "another file system")
            return function(source, *rest)

        return stoppable

    for owner, name in ((Path, "rename"), (Path, "replace"), (shutil, "copyfile"), (shutil, "rmtree")):
        monkeypatch.setattr(owner, name, step(getattr(owner, name)))
    for stop_at in itertools.count():
        steps_left = -1
        old, new = old_home(tmp_path / f"old{stop_at}"), tmp_path / f"new{stop_at}"
        steps_left = stop_at
        try:
            settle_home(old, new)
            break
        except KeyboardInterrupt:
            assert settle_home(old, new) == new
            assert_moved(old, new)
    assert stop_at > 10
    assert_moved(old, new)


def test_what_the_new_home_has_already_stays_and_so_does_its_namesake(tmp_path):
    old, new = old_home(tmp_path / "old"), tmp_path / "new"
    (new / "model_shapes").mkdir(parents=True)
    (new / FILES[2]).write_text("newer", "utf-8")
    settle_home(old, new)
    assert [(home / FILES[2]).read_text("utf-8") for home in (old, new)] == [FILES[2], "newer"]
    assert (new / FILES[0]).is_file()


def test_a_home_that_cannot_move_is_used_where_it_is(tmp_path, monkeypatch):
    old = old_home(tmp_path / "old")
    (tmp_path / "file").touch()
    assert settle_home(old, tmp_path / "file/new") == old
    assert all((old / name).is_file() for name in FILES)


@pytest.mark.posix
def test_links_lead_where_they_led(tmp_path):
    old, new = old_home(tmp_path / "old"), tmp_path / "deeper/new"
    (tmp_path / "outside.gguf").write_text("outside", "utf-8")
    (old / "models/in.gguf").symlink_to(old / FILES[0])
    (old / "models/out.gguf").symlink_to("../../outside.gguf")
    settle_home(old, new)
    assert [(new / "models" / name).read_text("utf-8") for name in ("in.gguf", "out.gguf")] == [
        FILES[0],
        "outside",
    ]


@pytest.mark.posix
def test_a_home_that_was_linked_to_another_disk_stays_on_it(tmp_path):
    disk, old, new = old_home(tmp_path / "disk"), tmp_path / "old", tmp_path / "new"
    old.symlink_to(disk)
    assert settle_home(old, new).resolve() == disk
    old.unlink()
    assert settle_home(old, new).resolve() == disk
