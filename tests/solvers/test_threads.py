from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from widemargin.solvers.threads import serial_blas


def blas_threads():
    return {
        each["filepath"]: each["num_threads"]
        for each in ThreadpoolController().select(user_api="blas").info()
    }


@pytest.fixture
def usual():
    """The threads of each BLAS outside a fit."""
    with serial_blas():  # it loads SciPy's
        pass
    if max(blas_threads().values(), default=1) == 1:
        pytest.skip("BLAS has one thread already")
    return blas_threads()


def test_the_blas_of_numpy_s_wheel_is_held_to_one_thread():
    files = [path.name for path in (Path(np.__file__).parents[1] / "numpy.libs").glob("*openblas*")]
    if not files:
        pytest.skip("this NumPy does not bring OpenBLAS")
    with serial_blas():
        assert {Path(path).name: count for path, count in blas_threads().items()}[files[0]] == 1


def test_a_thread_can_limit_blas_after_another_has(usual):
    def threads_in_a_fit():
        with serial_blas():
            return blas_threads()

    with ThreadPoolExecutor(1) as other:
        for found in threads_in_a_fit(), other.submit(threads_in_a_fit).result(), threads_in_a_fit():
            assert set(found.values()) == {1}
    assert blas_threads() == usual


def test_the_last_thread_to_leave_restores_blas_though_another_limited_it(usual):
    with ThreadPoolExecutor(1) as other, ExitStack() as later:
        with serial_blas():
            other.submit(later.enter_context, serial_blas()).result()
        assert set(blas_threads().values()) == {1}
        other.submit(later.close).result()
        assert blas_threads() == usual
