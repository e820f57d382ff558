"""Keeps native libraries from starting a thread pool in each worker."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

SERIAL_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
) | {"TOKENIZERS_PARALLELISM": "false"}
# Packages that bring an OpenMP runtime. Without one, the search for loaded libraries is not worth its milliseconds.
_OPENMP_USERS = ("torch", "sklearn", "numba", "mkl", "faiss", "lightgbm", "xgboost")


@lru_cache(maxsize=1)
def _openmp_runtimes(loaded: tuple[str, ...]) -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers)


def keep_openmp_serial() -> None:
    """Limits OpenMP to one thread, for the calling thread only.

    BLAS is left alone, because all threads share its one pool, including the trainer's.
    """
    loaded = tuple(name for name in _OPENMP_USERS if name in sys.modules)
    if loaded:
        # torch sets a thread's OpenMP thread count when that thread first asks for it, which would undo our setting.
        getattr(sys.modules.get("torch"), "get_num_threads", int)()
        for runtime in _openmp_runtimes(loaded):
            runtime.set_num_threads(1)
