"""SPIRV-Tools, which owns the binary format so that this project needs no grammar."""

from spvdbg.toolchain.programs import ToolFailed, attempt, call

Version = tuple[int, int]

# The oldest Vulkan that accepts each SPIR-V version.
VULKAN_TARGET: dict[Version, str] = {
    (1, 0): "vulkan1.0",
    (1, 1): "vulkan1.1",
    (1, 2): "vulkan1.1",
    (1, 3): "vulkan1.1",
    (1, 4): "vulkan1.1spv1.4",
    (1, 5): "vulkan1.2",
    (1, 6): "vulkan1.3",
}


def disassemble(binary: bytes) -> str:
    listing = call("spirv-dis", "--raw-id", "--no-color", "--no-indent", "--no-header", "-", stdin=binary)
    return listing.decode(errors="replace")


def assemble(text: str, version: Version) -> bytes:
    # spirv-as ignores the "; Version:" line.
    target = "spv{}.{}".format(*version)
    return call("spirv-as", "--preserve-numeric-ids", "--target-env", target, "-o", "-", "-", stdin=text.encode())


def validate(binary: bytes, version: Version, *options: str) -> str | None:
    """spirv-val's first complaint under Vulkan's rules, or None."""
    done = attempt("spirv-val", "--target-env", VULKAN_TARGET[version], *options, "-", stdin=binary)
    if done.status not in (0, 1):
        raise ToolFailed("spirv-val", done.stderr or f"stopped with status {done.status}")
    return done.stderr if done.status else None


def optimise(binary: bytes, version: Version, *passes: str) -> bytes:
    target = VULKAN_TARGET[version]
    return call("spirv-opt", f"--target-env={target}", "--preserve-bindings", *passes, "-", "-o", "-", stdin=binary)
