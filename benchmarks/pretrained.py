"""What checking a pretrained model costs: `python -m benchmarks.pretrained ["vision float16" ...]`.

It needs a TVM with Vulkan, torch and transformers. The peer is examples/pretrained.py by itself.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import cost_of, spvdbg

SCRIPT = str(Path(__file__).parents[1] / "examples" / "pretrained.py")


def main(*models):
    print("| Model | Verdict | Plain CPU | Checked | Plain memory | Checked |\n|---|---|---|---|---|---|")
    for model in models or ("vision float16", "speech float32"):
        plain = cost_of([sys.executable, SCRIPT, *model.split()], status=None)
        with tempfile.TemporaryDirectory() as out:
            cost = cost_of(spvdbg("check", "--json", "--out", Path(out, "report"), SCRIPT, *model.split()), status=None)
        cpu = f"{plain.cpu_seconds:.0f} s | {cost.cpu_seconds / plain.cpu_seconds:.1f}×"
        memory = f"{plain.peak_bytes / 1e6:,.0f} MB | {cost.peak_bytes / plain.peak_bytes:.1f}×"
        print(f"| {model} | `{json.loads(cost.output)['verdict']}` | {cpu} | {memory} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
