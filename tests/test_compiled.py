"""Machine code is kept for the next process, but a run never depends on that."""

import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from ope_beam import compiled


def doubled(value):
    return 2 * value


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def was_loaded():
    dispatcher = compiled.kernel(doubled)
    assert dispatcher(21) == 42
    return bool(dispatcher.stats.cache_hits)


def test_it_is_compiled_once():
    assert [was_loaded(), was_loaded()] == [False, True]


@pytest.mark.parametrize("ending", ["nbc", "nbi"])
def test_a_damaged_file_is_passed_over(tmp_path, ending):
    was_loaded()
    (path,) = tmp_path.rglob(f"*.{ending}")
    path.write_bytes(b"")
    assert not was_loaded()


def test_a_full_disk_is_passed_over(monkeypatch):
    def save(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", save)
    assert [was_loaded(), was_loaded()] == [False, False]


def test_a_change_to_another_module_invalidates_the_cache(monkeypatch):
    was_loaded()
    monkeypatch.setattr(compiled, "_hash_package_source", lambda: b"after an upgrade")
    assert [was_loaded(), was_loaded()] == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME names the user's cache only on Linux")
def test_the_default_cache_is_outside_the_source_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [was_loaded(), was_loaded()] == [False, True]
    assert len(list(tmp_path.rglob("*.nbi"))) == 1
