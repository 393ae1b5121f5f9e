"""Libraries that are slow to import, and that many commands never use. Each loads on first use.

A module that names one in an annotation needs `from __future__ import annotations`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "calamine",
    "duckdb",
    "fsspec",
    "jsonschema",
    "np",
    "pa",
    "pa_csv",
    "pc",
    "pq",
    "pycountry",
    "rapidfuzz",
    "scipy",
    "sklearn",
    "threadpoolctl",
]


class _OnFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = getattr(import_module(self._module), name)
        return found


if TYPE_CHECKING:
    import duckdb
    import fsspec
    import jsonschema
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv as pa_csv
    import pyarrow.parquet as pq
    import pycountry
    import python_calamine as calamine
    import rapidfuzz
    import scipy
    import sklearn
    import threadpoolctl
else:
    calamine, duckdb, fsspec = map(_OnFirstUse, ("python_calamine", "duckdb", "fsspec"))
    jsonschema, np, pycountry = map(_OnFirstUse, ("jsonschema", "numpy", "pycountry"))
    pa, pc, pq = map(_OnFirstUse, ("pyarrow", "pyarrow.compute", "pyarrow.parquet"))
    pa_csv, rapidfuzz = map(_OnFirstUse, ("pyarrow.csv", "rapidfuzz"))
    scipy, sklearn, threadpoolctl = map(_OnFirstUse, ("scipy", "sklearn", "threadpoolctl"))
