"""The environment in which a program's loader finds the layer, and the layer its settings."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from spvdbg import limits
from spvdbg.devices.driver import ELEVATED, is_elevated
from spvdbg.errors import SpvdbgError

LAYER_FOLDER = Path(__file__).parent / "built"
REPLACEMENTS = "SPVDBG_REPLACEMENTS"
_LAYER = "VK_LAYER_SPVDBG_record"
_REPLACING_LAYER = "VK_LAYER_SPVDBG_replace"
_FILTERING_LOADER = 1 << 22 | 3 << 12 | 234  # Vulkan 1.3.234, which can also add to its paths


@dataclass(frozen=True)
class Selection:
    first: int = 0
    stop: int | None = None
    kernels: tuple[str, ...] = ()
    """Parts of the names of entry points, pipelines or debug labels."""
    most_bytes: int = 8 << 30


def layer_environment(journals: Path, selection: Selection, scratch: Path | None = None) -> dict[str, str]:
    """The files that the loader is pointed to go in `scratch`, or else among the journals."""
    environment = _loading(_LAYER, scratch or journals)

    from spvdbg.devices.vulkan.features import feature_names  # which needs the loader

    most = selection.first + limits.LAUNCHES.most
    return environment | {
        "SPVDBG_JOURNALS": str(journals.absolute()),
        "SPVDBG_FIRST": str(selection.first),
        "SPVDBG_STOP": str(most if selection.stop is None else min(most, selection.stop)),
        "SPVDBG_KERNELS": "\n".join(selection.kernels),
        "SPVDBG_MOST_BYTES": str(selection.most_bytes),
        "SPVDBG_MOST_LAUNCHES": str(limits.LAUNCHES.most),
        "SPVDBG_MOST_STEPS": str(limits.STEPS.most),
        "SPVDBG_FEATURES": " ".join(f"{type_} {len(names)}" for type_, names in feature_names().items()),
    }


def replacing_environment(folder: Path) -> dict[str, str]:
    """`folder` holds the shaders that are to be exchanged."""
    return _loading(_REPLACING_LAYER, folder) | {REPLACEMENTS: str(folder.absolute())}


def _loading(layer: str, scratch: Path) -> dict[str, str]:
    if is_elevated():
        raise SpvdbgError(f"{ELEVATED}, so spvdbg's layer can't be loaded. Use a shell that is not elevated.")
    if os.pathsep in str(LAYER_FOLDER):
        raise SpvdbgError(
            f"The loader can't be given {LAYER_FOLDER}, for its {os.pathsep!r}. Install spvdbg elsewhere."
        )
    if not (LAYER_FOLDER / "spvdbg_layer.json").is_file():
        raise SpvdbgError(
            "This spvdbg was installed without its Vulkan layer. `pip install -v` shows why the build failed."
        )
    try:
        from vulkan import vkEnumerateInstanceVersion
    except OSError:
        raise SpvdbgError("No Vulkan loader was found, and the layer needs one. See `spvdbg doctor`.") from None
    is_recent = vkEnumerateInstanceVersion() >= _FILTERING_LOADER
    environment = _with_drivers_selected(dict(os.environ), scratch) if is_recent else dict(os.environ)
    # If it is set, VK_LAYER_PATH is the only place where the loader looks.
    search = "VK_LAYER_PATH" if environment.get("VK_LAYER_PATH") or not is_recent else "VK_ADD_LAYER_PATH"
    folders = [*environment.get(search, "").split(os.pathsep), str(LAYER_FOLDER)]
    others = environment.get("VK_INSTANCE_LAYERS", "").split(os.pathsep)
    # The first is nearest to the program, so every other layer sees the edited shader.
    layers = [layer, *others] if layer == _REPLACING_LAYER else [*others, layer]
    lists = {search: folders, "VK_INSTANCE_LAYERS": layers}
    return environment | {name: os.pathsep.join(dict.fromkeys(filter(None, each))) for name, each in lists.items()}


def _with_drivers_selected(environment: dict[str, str], folder: Path) -> dict[str, str]:
    """The same drivers, chosen in another way. Given these variables, ncnn loads one itself, past every layer."""
    names = "VK_DRIVER_FILES", "VK_ICD_FILENAMES"
    chosen = next(filter(None, map(environment.get, names)), "")
    if os.pathsep in str(folder.absolute()):  # The loader would take it for two paths.
        return environment
    try:
        copies = [_copied(Path(each), folder / f"spvdbg-{at}.json") for at, each in enumerate(chosen.split(os.pathsep))]
    except (OSError, ValueError, KeyError, TypeError):  # There are none, or they are the loader's to make sense of.
        return environment
    return {name: value for name, value in environment.items() if name not in names} | {
        "VK_ADD_DRIVER_FILES": os.pathsep.join(str(each.absolute()) for each in copies),
        "VK_LOADER_DRIVERS_SELECT": ",".join(each.name for each in copies),
    }


def _copied(manifest: Path, copy: Path) -> Path:
    """The loader selects by file name, which two drivers may share."""
    contents = json.loads(manifest.read_bytes())
    if (library := contents["ICD"]["library_path"]) != Path(library).name:
        contents["ICD"]["library_path"] = str(manifest.absolute().parent / library)
    copy.write_text(json.dumps(contents), encoding="utf-8")
    return copy
