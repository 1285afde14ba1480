from pathlib import Path

import pytest

from widemargin import native

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets beside the checkout. Tests that ask for it skip without it."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return PUBLIC_DATA


@pytest.fixture(params=native.levels())
def level(request, monkeypatch):
    """Runs a test under each instruction set that this CPU has."""
    monkeypatch.setenv("WIDEMARGIN_SIMD", request.param)
    return request.param
