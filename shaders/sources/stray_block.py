"""Put back the decoration that TVM once wrote on the type of its shared arrays."""

import re
import subprocess


def with_stray_block(shader: bytes) -> bytes:
    """Decorate with Block the one struct type that this SPIR-V 1.0 shader's shared arrays have."""
    text = _run(["spirv-dis", "--raw-id", "--no-indent", "-"], shader).decode()
    structs = re.findall(r"(%\d+) = OpTypeStruct", text)
    (tile,) = (struct for struct in structs if re.search(rf"Pointer Workgroup {struct}\b", text))
    text = text.replace("OpDecorate", f"OpDecorate {tile} Block\nOpDecorate", 1)
    assemble = ["spirv-as", "--preserve-numeric-ids", "--target-env", "spv1.0", "-o", "-", "-"]
    return _run(assemble, text.encode())


def _run(command: list[str], given: bytes) -> bytes:
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout
