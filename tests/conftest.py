import os
import random
from itertools import groupby
from pathlib import Path

import pytest

from widemargin import native

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# On a desktop, pyplot would start a window system for each figure.
os.environ["MPLBACKEND"] = "Agg"


def pytest_addoption(parser):
    parser.addoption("--sanitized", action="store_true", help="refuse native modules without the sanitisers")
    parser.addoption("--quick", action="store_true", help="run two cases of each test that is not slow")


def pytest_collection_modifyitems(config, items):
    """The quick tier has the first and the last case of each test."""
    if config.getoption("--quick"):
        tests = groupby(items, lambda item: (item.path, getattr(item, "originalname", item.name)))
        cases = (list(group) for _, group in tests)
        chosen = (each[i] for each in cases for i in sorted({0, len(each) - 1}))
        items[:] = [item for item in chosen if not item.get_closest_marker("slow")]


def pytest_configure(config):
    """An ordinary build that came first on the path would pass every test, with nothing checked."""
    if config.getoption("--sanitized"):
        for module in (native.portable(), native.core()):
            code = Path(module.__file__).read_bytes()
            if b"__asan_report" not in code or b"__ubsan_handle" not in code:
                raise pytest.UsageError(f"{module.__file__} was built without the sanitisers.")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets beside the checkout. Tests that ask for it skip without it."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return PUBLIC_DATA


@pytest.fixture
def tiny_fits_start_warm(monkeypatch):
    """Also after rows are added or removed, where a cold fit is quicker."""
    monkeypatch.setattr("widemargin.fitting.warm_start._MOST_VALUES_OF_A_TINY_FIT", -1)


@pytest.fixture
def plain_learners(monkeypatch):
    """A table gets ``svc`` or ``svr`` unasked, as other data does. They fit in a hundredth of the time."""
    monkeypatch.setattr("widemargin.auto.pipeline.is_automatic", lambda data, plan: False)


@pytest.fixture(params=native.levels())
def level(request, monkeypatch):
    """Runs a test under each instruction set that this CPU has."""
    monkeypatch.setenv("WIDEMARGIN_SIMD", request.param)
    return request.param


@pytest.fixture
def rounding(level, monkeypatch):
    """Rounds wide points to 16 and 8 bits under each instruction set, also where that is no quicker."""
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)
    monkeypatch.setattr(native.core(), "rounding_pays", lambda bits: True)
    monkeypatch.setattr("widemargin.engines.cpu.layouts._FEWEST_FEATURES_TO_ROUND", {8: 128, 16: 128})


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and parallel workers must agree on every test's name."""
    return argname if isinstance(val, bytes) else None
