"""A program as the text of a Python script."""

import re
import textwrap
from collections.abc import Sequence

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.hunt.programs.values import EMULATED, Number

_WIDTH = 110
_IMPORTS = {
    "ml_dtypes.": "import ml_dtypes",
    "np.": "import numpy as np",
    "tvm.": "import tvm",
    "relax.": "from tvm import relax",
    "R.": "from tvm.relax import op as R",
    "gpu_generic.": "from tvm.relax.backend import gpu_generic",
    "dlight.": "from tvm.s_tir import dlight",
    "T.": "from tvm.script import tirx as T",
}


def with_imports(code: str) -> str:
    imports = [line for prefix, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){re.escape(prefix)}", code)]
    return "\n".join([*imports, "", "", code])


def array_text(values: Array) -> str:
    dtype = f"ml_dtypes.{values.dtype.name}" if values.dtype.name in EMULATED else f'"{values.dtype.name}"'
    numbers = values.astype(np.float32) if values.dtype.name in EMULATED else values
    if values.size > 1 and (numbers == numbers.flat[0]).all():
        return f"np.full({values.shape}, {numbers.flat[0]}, {dtype})"
    listed = re.sub(r"nan|inf", r"np.\g<0>", ", ".join(map(str, numbers.ravel())))
    return f"np.array([{listed}], {dtype}).reshape({values.shape})"


def list_text(name: str, items: Sequence[Array | Number]) -> str:
    """An assignment."""
    texts = (array_text(each) if isinstance(each, np.ndarray) else repr(each) for each in items)
    lines = (
        textwrap.fill(f"{each},", _WIDTH, initial_indent="    ", subsequent_indent=" " * 8, break_on_hyphens=False)
        for each in texts
    )
    return "\n".join([f"{name} = [", *lines, "]"])
