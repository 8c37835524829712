"""Builds the layer with the C compiler in the `ziglang` package: python layer/build.py [TARGET [FOLDER]]"""

import importlib.util
import json
import platform
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
BUILT = SOURCES.parent / "spvdbg" / "record" / "built"
# For each of Zig's targets, the tag of a wheel that holds its library.
TARGETS = {
    "x86_64-linux-gnu.2.17": "manylinux2014_x86_64",
    "aarch64-linux-gnu.2.17": "manylinux2014_aarch64",
    "x86_64-macos.11.0": "macosx_11_0_x86_64",
    "aarch64-macos.11.0": "macosx_11_0_arm64",
    "x86_64-windows-gnu": "win_amd64",
    "aarch64-windows-gnu": "win_arm64",
}
_SUFFIXES = {"linux": "so", "macos": "dylib", "windows": "dll"}
_ZIG = (sys.executable, "-m", "ziglang", "cc")
_WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror", "-Wno-unused-parameter", "-Wno-unused-value")


def own_target() -> str:
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(platform.machine().lower(), platform.machine())
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    if found := [each for each in TARGETS if each.startswith(f"{machine}-{system}")]:
        return found[0]
    raise OSError(f"the layer has no build for {system} on {machine}")


def compiler_words(target: str, compiler: Sequence[str] = ()) -> list[str]:
    if not (package := importlib.util.find_spec("vulkan")) or not package.origin:
        raise OSError("the `vulkan` package, which has the header, is not installed")
    words = [*(compiler or [*_ZIG, "-target", target, "-O2", "-g0"]), "-std=gnu11", "-fvisibility=hidden", *_WARNINGS]
    return [*words, "-I", str(SOURCES), "-isystem", str(Path(package.origin).parent)]


def build(target: str, folder: Path = BUILT, compiler: Sequence[str] = ()) -> Path:
    """Gives the library, which lies beside the manifest by which the loader finds it."""
    system = next(each for each in _SUFFIXES if each in target)
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / f"spvdbg_layer.{_SUFFIXES[system]}"
    linking = ["-shared", "-o", str(library), *(("-fPIC", "-ldl") if system == "linux" else ())]
    subprocess.run([*compiler_words(target, compiler), *linking, *map(str, sorted(SOURCES.rglob("*.c")))], check=True)
    layer = {
        "name": "VK_LAYER_SPVDBG_record",
        "type": "GLOBAL",
        "library_path": f".\\{library.name}" if system == "windows" else f"./{library.name}",
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "spvdbg record",
    }
    replacing = layer | {
        "name": "VK_LAYER_SPVDBG_replace",
        "description": "spvdbg apply",
        "functions": {"vkNegotiateLoaderLayerInterfaceVersion": "spvdbg_negotiate_replacing"},
    }
    # Some loaders stack layers in this order, whatever is asked. A recording must have the code that really ran.
    manifest = {"file_format_version": "1.1.0", "layers": [replacing, layer]}
    (folder / "spvdbg_layer.json").write_text(json.dumps(manifest, indent=2))
    return library


if __name__ == "__main__":
    build(sys.argv[1] if sys.argv[1:] else own_target(), Path(sys.argv[2]) if sys.argv[2:] else BUILT)
