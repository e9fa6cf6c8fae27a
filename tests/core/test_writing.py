import sys

from namedtensor.core import writing


def test_donation_notices_if_python_counts_references_differently(monkeypatch):
    assert writing._counts_as_assumed()
    for shift in (-1, 1):
        monkeypatch.setattr(writing, "getrefcount", lambda x, n=shift: sys.getrefcount(x) + n - 1)
        assert not writing._counts_as_assumed()
