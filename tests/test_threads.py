from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401  It loads a BLAS of its own.
from threadpoolctl import threadpool_info

from adgrove.runtime.threads import one_blas_thread


def blas_threads():
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


def test_any_thread_can_limit_blas_and_the_last_to_leave_lifts_the_limit():
    if (usual := blas_threads()) <= {1}:
        pytest.skip("BLAS has only one thread here.")
    with one_blas_thread:
        assert blas_threads() == {1}
    with ThreadPoolExecutor(1) as other:
        other.submit(one_blas_thread.__enter__).result()
        with_other = blas_threads()
        with one_blas_thread:
            other.submit(one_blas_thread.__exit__).result()
            assert (with_other, blas_threads()) == ({1}, {1})
        assert blas_threads() == usual
