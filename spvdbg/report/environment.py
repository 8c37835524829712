"""What a reader needs to know to get the same result."""

import platform

from spvdbg import __version__
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.toolchain import programs


def environment(diagnosis: Diagnosis) -> dict[str, str]:
    device, shader = diagnosis.device, diagnosis.shader
    facts = {"Device": str(device), "Driver": device.driver}
    if diagnosis.case.launches:
        facts["Subgroup size"] = str(device.subgroup_size)
    if shader is not None and diagnosis.index is not None:
        launch = diagnosis.case.launches[diagnosis.index]
        facts["Shader"] = "SPIR-V {}.{}, {:,} instructions".format(*shader.version, len(shader.instructions))
        facts["Workgroups"] = " × ".join(map(str, launch.groups))
    return facts | {
        "Tolerance": f"rtol={diagnosis.case.rtol:g}, atol={diagnosis.case.atol:g}",
        "spvdbg": __version__,
        "SPIRV-Tools": programs.version("spirv-dis").removeprefix("SPIRV-Tools ").partition(" ")[0],
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
    }
