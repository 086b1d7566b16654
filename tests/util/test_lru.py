"""The bounded cache."""

from kubeling._util.lru import LRUCache


def test_a_full_cache_drops_the_entry_that_was_used_longest_ago():
    cache = LRUCache(2)
    cache.put("a", 1)
    cache.put("b", 2)
    assert cache.get_or_create("a", lambda: 0) == 1
    assert cache.get_or_create("c", lambda: 3) == 3
    assert dict(cache) == {"a": 1, "c": 3}
