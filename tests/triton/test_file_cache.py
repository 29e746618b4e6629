from pathlib import Path

from anytile.triton import knobs
from anytile.triton.runtime.cache import get_cache_manager


def test_files_and_groups_are_kept_by_key(tmp_path, monkeypatch):
    monkeypatch.setattr(knobs.cache, "dir", tmp_path)
    cache = get_cache_manager("../a")
    assert cache.get_file("x") is None and cache.get_group("g") is None
    path = cache.put("é", "x", binary=False)
    cache.put_group("g", {"x": path, "gone": str(tmp_path / "gone")})
    assert Path(path).parent.parent == tmp_path and Path(path).read_bytes() == "é".encode()
    assert get_cache_manager("../a").get_group("g") == {"x": path}
    assert not get_cache_manager("b").has_file("x")
