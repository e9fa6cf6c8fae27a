import pytest


@pytest.fixture
def gpu(device):
    """The device on test, if it is a GPU."""
    if device == "cpu":
        pytest.skip("needs --device cuda")
    return device
