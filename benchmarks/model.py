"""What a diagnosis of a whole language model costs: `python -m benchmarks.model [LAYERS] [FAILURE ...]`.

It needs a TVM with Vulkan. The peer is the same test with no decorator. The driver's bug needs lavapipe 22.3.
"""

import sys
import tempfile
from dataclasses import replace
from typing import NamedTuple

from benchmarks.measure import cost_of

_SHAPE = {"hidden": 576, "heads": 9, "vocabulary": 49152, "tokens": 3}  # near to SmolLM2-135M's


class Failure(NamedTuple):
    verdict: str
    config: dict
    gains: tuple = ()


FAILURES = {
    "driver": Failure("driver-bug", {"is_windowed": False}),
    "codegen": Failure("wrong-codegen", {}),
    "overflow": Failure("overflow", {"dtype": "float16"}, (("layers.1.up.weight", 300),)),
    "definition": Failure("definition-mismatch", {"shift": 1}),
}


def fail(name, layers, out=None):
    import numpy as np
    import pytest
    import tvm

    import spvdbg
    from tests.tvm_support import decoder

    failure = FAILURES[name]
    config = replace(decoder.Config(layers=int(layers), **_SHAPE), **failure.config)
    if name == "codegen":
        tvm.register_global_func("tvm_callback_vulkan_postproc", decoder.adding_for_multiplying)

    def test():
        weights = decoder.random_weights(config, failure.gains)
        np.testing.assert_allclose(decoder.on_vulkan(config, weights), decoder.in_numpy(config, weights), 0.1, 0.1)

    with pytest.raises(AssertionError) as raised:
        (spvdbg.debug(out=out)(test) if out else test)()
    assert not out or raised.value.spvdbg_diagnosis.verdict == failure.verdict


def main(layers="30", *names):
    print("| Failure | Plain CPU | With the diagnosis | Plain memory | With the diagnosis |\n|---|---|---|---|---|")
    for name in names or FAILURES:
        command = [sys.executable, "-c", "import sys, benchmarks.model as m; m.fail(*sys.argv[1:])", name, layers]
        with tempfile.TemporaryDirectory() as out:
            plain, cost = cost_of(command), cost_of([*command, out])
        cpu = f"{plain.cpu_seconds:.0f} s | {cost.cpu_seconds / plain.cpu_seconds:.1f}×"
        memory = f"{plain.peak_bytes / 1e6:,.0f} MB | {cost.peak_bytes / plain.peak_bytes:.1f}×"
        print(f"| `{FAILURES[name].verdict}` | {cpu} | {memory} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
