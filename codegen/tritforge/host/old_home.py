"""Moving the home of release 0.1 out of the cache folder, where a cleaner may delete it.

Each model, and each other entry, moves whole or not at all. To another file system it is copied under a
temporary name; renaming the original aside then commits the move. So any interruption can be taken up again.
"""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from tritforge.host.files import digest
from tritforge.host.locking import locked
from tritforge.host.stamps import Stamp

_COPY, _COPIED = ".tritforge-copy", ".tritforge-copied"
_LOCK = Path("build", "lock")
_MERGED = ("build", "logs", "model_shapes", "models", "thirdparty")  # these move entry by entry


def settle_home(old: Path, new: Path) -> Path:
    """The home to use: the new one, unless the old one cannot move there."""
    stamp = Stamp.MOVED.read(new)
    has_begun = bool(stamp)
    if stamp.get("finished") or not (has_begun or any((old / name).is_dir() for name in _MERGED)):
        return new
    if old.is_symlink() and not has_begun:  # the user has put it where it should be, and the link can stay
        with suppress(OSError):
            new.parent.mkdir(parents=True, exist_ok=True)
            new.symlink_to(old.resolve(), target_is_directory=True)
    if old.resolve() == new.resolve():
        return new
    if not (has_begun or _can_move(old, new)):
        return new if Stamp.MOVED.read(new) else old  # another process may have begun meanwhile
    with locked(new / ".moving.lock", lambda: None):
        if not Stamp.MOVED.read(new).get("finished"):
            _move(old, new)
    return new


def _can_move(old: Path, new: Path) -> bool:
    try:
        new.mkdir(parents=True, exist_ok=True)
        if not (os.access(old, os.W_OK) and os.access(new, os.W_OK)):
            return False
        if old.stat().st_dev == new.stat().st_dev:
            return True
        return sum(file.lstat().st_size for file in old.rglob("*")) < shutil.disk_usage(new).free
    except OSError:
        return False


def _move(old: Path, new: Path) -> None:
    # Records may name the old home by either path.
    roots = Stamp.MOVED.read(new).get("from") or [str(old), str(old.resolve())]
    Stamp.MOVED.write(new, {"from": roots})
    with locked(old / _LOCK, lambda: None):  # waits for a set-up by the old release
        for entry in list(_entries(old)):
            _move_entry(entry, new / entry.relative_to(old))
    _mend_paths([Path(root) for root in roots], new.resolve())
    (old / _LOCK).unlink(missing_ok=True)
    (new / _LOCK).parent.mkdir(exist_ok=True)
    (new / _LOCK).touch()  # tells `clean` that build/ is ours
    for folder in (*(old / name for name in _MERGED), old):
        with suppress(OSError):  # it holds something whose name was taken in the new home
            folder.rmdir()
    Stamp.MOVED.write(new, {"from": roots, "finished": True})


def _entries(old: Path) -> Iterator[Path]:
    for entry in sorted(old.iterdir()):
        is_merged = entry.name in _MERGED and entry.is_dir() and not entry.is_symlink()
        inner = sorted(entry.iterdir()) if is_merged else [entry]
        yield from (each for each in inner if each != old / _LOCK)


def _move_entry(source: Path, target: Path) -> None:
    target = target.with_name(target.name.removesuffix(_COPIED))
    copy = target.with_name(target.name + _COPY)
    if not source.name.endswith(_COPIED):
        if os.path.lexists(target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            source.rename(target)
            return
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        _remove(copy)
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, copy, symlinks=True, copy_function=_copy_file)
        else:
            _copy_file(source, copy)
        source = source.rename(source.with_name(source.name + _COPIED))
    if os.path.lexists(copy):
        copy.rename(target)
    _remove(source)


def _copy_file(source: str | Path, target: str | Path) -> None:
    """The copy must be on the disk before the original goes."""
    if Path(source).is_symlink():
        return Path(target).symlink_to(Path(source).readlink())
    shutil.copyfile(source, target)
    with Path(target).open("rb+") as written:
        os.fsync(written.fileno())
    shutil.copystat(source, target)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _mend_paths(roots: list[Path], new: Path) -> None:
    def moved(path: Path) -> Path:
        places = (new / path.relative_to(root) for root in roots if path.is_relative_to(root))
        return next((place for place in places if os.path.lexists(place)), path)

    def mended(value: object) -> object:
        if isinstance(value, dict):
            return {key: mended(each) for key, each in value.items()}
        if isinstance(value, list):
            return [mended(each) for each in value]
        is_moved = isinstance(value, str) and moved(Path(value)) != Path(value)
        return str(moved(Path(str(value)))) if is_moved else value

    models, built = new / "models", new / "build" / "bin"
    for stamp, folder in ((Stamp.DEFAULT_MODEL, models), (Stamp.TILES, built), (Stamp.ENGINE, built)):
        if record := stamp.read(folder):
            stamp.write(folder, {key: mended(value) for key, value in record.items()})

    for path in [*new.glob("*"), *models.rglob("*"), *(new / "model_shapes").glob("*")]:
        for root in roots:
            before = root / path.relative_to(new)
            if path.is_symlink():
                _mend_link(path, before, moved)
            # The time of a model's last use is kept under a digest of its path.
            if (mark := models / ".used" / digest(before)).exists():
                mark.replace(mark.with_name(digest(path)))


def _mend_link(link: Path, before: Path, moved: Callable[[Path], Path]) -> None:
    """A link may lead into the old home, or out of it by a relative path."""
    if not link.exists():
        meant = moved(Path(os.path.normpath(before.parent / link.readlink())))
        if meant.exists():
            mended = link.with_name(link.name + _COPY)
            mended.unlink(missing_ok=True)
            mended.symlink_to(meant, target_is_directory=meant.is_dir())
            mended.replace(link)
