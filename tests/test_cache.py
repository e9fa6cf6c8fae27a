import pickle

from namedtensor.cache import BoundedCache


def test_a_full_cache_drops_its_oldest_entries_and_only_for_a_new_key():
    cache = BoundedCache(8)
    for key in range(8):
        cache[key] = key
    cache[0] = "again"
    assert list(cache) == list(range(8))
    copied = pickle.loads(pickle.dumps(cache))
    assert (copied, copied.most) == ({}, 8)
    for key in range(8, 100):
        cache[key] = key
        assert 6 <= len(cache) <= 8
        assert list(cache) == list(range(key + 1 - len(cache), key + 1))
