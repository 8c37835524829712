"""A decorated test of the small model, on the default driver: `python -m tests.tvm_support.decorated_model OUT`.

It prints the verdict and the launch. Its tolerance is tighter than rounding, so that a lawful driver is examined too.
"""

import json
import sys

import numpy as np

import spvdbg
from tests.sound_programs import relax_model
from tests.tvm_support import kernels
from tests.tvm_support.stand_in import ensure_vulkan


def check_model():
    x = relax_model().buffers["x"].contents()
    np.testing.assert_allclose(kernels.relax_function(kernels.model())(x), kernels.model_reference(x), rtol=1e-8)


if __name__ == "__main__":
    ensure_vulkan()
    try:
        spvdbg.debug(out=sys.argv[1])(check_model)()
    except AssertionError as failure:
        print(json.dumps([failure.spvdbg_diagnosis.verdict, failure.spvdbg_diagnosis.launch]))
    else:
        print(json.dumps(["pass", None]))
