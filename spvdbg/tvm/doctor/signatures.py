"""What the messages in a build or test log mean. The patterns are the wording of the sources named."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_LONGEST_LINE = 2000
_REBUILD = "Build TVM with `set(USE_VULKAN ON)` in config.cmake, and check that Python imports that build."
_FROM_DEVICE = 'or take the device\'s own abilities with the target {"kind": "vulkan", "from_device": 0}.'
_UNFINISHED = (
    "Run the test under `pytest --spvdbg`: spvdbg-out/ then keeps the shaders and the last launches, "
    "even if the process dies."
)


class Signature(NamedTuple):
    name: str
    pattern: str
    meaning: str
    next_step: str


# The first that fits a line wins, so the particular comes before the general.
SIGNATURES = (
    # TVM: cmake/modules/Vulkan.cmake and cmake/utils/FindVulkan.cmake
    Signature(
        "vulkan-sdk-missing",
        r"Cannot find Vulkan, USE_VULKAN|Vulkan_SPIRV_TOOLS_LIBRARY-NOTFOUND|_(spirv|glsl_std)-NOTFOUND",
        "CMake found no Vulkan headers, SPIR-V headers or SPIRV-Tools to build TVM with.",
        "Install the Vulkan SDK and set VULKAN_SDK, or on Debian or Ubuntu: "
        "sudo apt install libvulkan-dev spirv-tools spirv-headers.",
    ),
    # TVM: tirx/build.py, target/codegen.cc, runtime/device_api.cc, spirv_utils.cc, vulkan_fallback_module.cc
    Signature(
        "vulkan-not-enabled",
        r"target\.build\.vulkan is not enabled|Cannot find global function target\.build\.vulkan"
        r"|Device API vulkan is not enabled|SPIRV codegen is not enabled|Vulkan runtime is not linked"
        r"|inary was created using \{vulkan\} but a loader|load_from_bytes\.vulkan is not enabled",
        "This TVM was built without Vulkan, as the wheels on PyPI are.",
        _REBUILD,
    ),
    # TVM: ir_builder.cc
    Signature(
        "missing-capability",
        r"Vulkan target does not support [\w ]+|Illegal Vulkan target description",
        "The kernel needs a capability that the target doesn't declare.",
        f"If the device has it, set the supports_* option that the message names, {_FROM_DEVICE}",
    ),
    # TVM: codegen_spirv.cc and vulkan_wrapped_func.cc
    Signature(
        "over-a-limit",
        r"uses \d+ bytes of (shared memory|push constants), but",
        "The kernel needs more shared memory or push constants than the target or the device allows.",
        f"Use smaller tiles or fewer scalars, {_FROM_DEVICE}",
    ),
    # TVM: codegen_spirv.h
    Signature(
        "boolean-buffer",
        r"Attempted to access buffer \S+ as element type \S*int8\S* .*when the element type is \S*bool",
        "TVM's SPIR-V generator declares a buffer of booleans with one type, and accesses it with another.",
        "That is a bug of TVM's. Keep the value in a buffer of int8 or int32, or compute it where it is used.",
    ),
    # TVM: verify_memory.cc
    Signature(
        "unbound-loop",
        r"Did you forget to bind\?",
        "A loop over device memory is bound to no thread, so it would run on the host.",
        "Bind its loops to blockIdx and threadIdx, or apply a default GPU schedule.",
    ),
    # tvm-ffi: module.py and module_internal.h. Before that, TVM's runtime/module.cc.
    Signature(
        "entry-point-not-found",
        r"Module has no function '|Cannot find function \S+ in the imported modules",
        "No function of that name is in the module or in those that it imports.",
        "Compare the name with those from `spvdbg extract LIB -o DIR`. A substituted shader must keep its entry name.",
    ),
    # TVM: spirv_utils.cc. The validation layers name their rules by VUID.
    Signature(
        "invalid-spirv",
        r"res == SPV_SUCCESS|index=\d+ error:|VUID-(StandaloneSpirv|RuntimeSpirv|VkShaderModuleCreateInfo)-",
        "A shader failed SPIR-V validation.",
        "Set TVM_VULKAN_DEBUG_SHADER_SAVEPATH to a folder, compile again, and run `spvdbg lint` on the .spv file.",
    ),
    Signature(
        "validation-error",
        r"Validation Error: \[|VUID-[vV]k\w+-",
        "The validation layers saw a misuse of the Vulkan API.",
        "Look the VUID up in the Vulkan specification. The first one in the log matters most.",
    ),
    # Vulkan loader: loader.c, trampoline.c and loader_windows.c
    Signature(
        "portability-driver-hidden",
        r"wish to enumerate portability",
        "The loader hides MoltenVK from a program that doesn't ask for portability drivers.",
        "Link TVM to MoltenVK directly, or have it enable VK_KHR_portability_enumeration.",
    ),
    Signature(
        "driver-not-loadable",
        r"Failed loading library associated with ICD JSON|loader_get_json: Failed to open JSON file",
        "The loader could not open a driver's manifest or its library.",
        "Check VK_DRIVER_FILES, VK_ICD_FILENAMES and the manifest's library_path. VK_LOADER_DEBUG=driver shows more.",
    ),
    Signature(
        "no-driver",
        r"Found no drivers!|Failed to detect any valid GPUs|Registry lookup failed to get ICD"
        r"|ERROR_INCOMPATIBLE_DRIVER",
        "The Vulkan loader found no driver with a usable device.",
        "Install the GPU's driver, or lavapipe (mesa-vulkan-drivers), and check with `spvdbg devices`.",
    ),
    Signature(
        "no-loader",
        r"libvulkan\.so[.\d]*: cannot open shared object|Library not loaded: \S*libvulkan",
        "The Vulkan loader is not installed.",
        "On Debian or Ubuntu: sudo apt install libvulkan1. Elsewhere, install the Vulkan SDK.",
    ),
    Signature(
        "missing-layer",
        r"VK_ERROR_LAYER_NOT_PRESENT|Unable to find layer|Requested layer \S+ failed to load",
        "A Vulkan layer was asked for that is missing or broken.",
        "Install it, or unset VK_INSTANCE_LAYERS and TVM_VULKAN_ENABLE_VALIDATION_LAYERS.",
    ),
    # TVM: vulkan_device_api.cc and vulkan_common.h
    Signature(
        "no-such-device",
        r"device_id==?\d+, but only \d+ devices present",
        "The program asked for a Vulkan device that this machine doesn't have.",
        "Use a lower number in tvm.vulkan(). TVM counts from 0, discrete GPUs first.",
    ),
    Signature(
        "missing-feature",
        r"VK_ERROR_(FEATURE|EXTENSION)_NOT_PRESENT",
        "The driver lacks a feature or an extension that was asked for.",
        "Update the driver, or choose another from `spvdbg devices`.",
    ),
    Signature(
        "device-lost",
        r"VK_ERROR_DEVICE_LOST",
        "The device stopped: a kernel overran a buffer, ran too long, or crashed the driver.",
        "Run the test with `pytest --spvdbg`, which replays the unfinished launch with every access checked.",
    ),
    Signature(
        "out-of-memory",
        r"VK_ERROR_OUT_OF_(DEVICE|HOST)_MEMORY|VK_ERROR_TOO_MANY_OBJECTS|std::bad_alloc|\bMemoryError\b",
        "The device or the host ran out of memory.",
        "Use smaller shapes or a smaller batch, and close other programs that use the GPU.",
    ),
    # Shells, compilers and the Linux kernel
    Signature(
        "killed",
        r"^Killed\b|\d+ Killed\b|Killed signal terminated|Out of memory: Kill"
        r"|SIGKILL|exit (code|status):? 137\b|signal 9\b",
        "The process was killed from outside, most often for using too much memory.",
        "Build with fewer jobs (-j), or run smaller shapes. On Linux, `dmesg` says whether memory ran out.",
    ),
    Signature(
        "crashed",
        r"Segmentation fault|Segfault encountered|SIGSEGV|Windows fatal exception"
        r"|exit (code|status):? 139\b|signal 11\b",
        "The process crashed, which a driver may do when it compiles or runs a faulty shader.",
        _UNFINISHED,
    ),
    # NumPy: testing.assert_allclose
    Signature(
        "wrong-result",
        r"Not equal to tolerance rtol=",
        "The program ran, and its numbers differ from those expected.",
        "Run the test with `pytest --spvdbg`, or put `@spvdbg.debug` on it.",
    ),
)


@dataclass
class Match:
    """The first line of a log that has a signature."""

    signature: Signature
    line_number: int
    line: str
    count: int = 0


def match_log(lines: Iterable[str]) -> list[Match]:
    """Each signature that occurs, in the order of the log: the first is the likeliest cause."""
    patterns = [(each, re.compile(each.pattern)) for each in SIGNATURES]
    found: dict[Signature, Match] = {}
    for number, raw in enumerate(lines, 1):
        line = re.sub(r"\x1b\[[0-9;]*m", "", raw[:_LONGEST_LINE]).strip()
        if signature := next((each for each, pattern in patterns if pattern.search(line)), None):
            found.setdefault(signature, Match(signature, number, line)).count += 1
    return list(found.values())
