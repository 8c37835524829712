"""The numbers in case.json, as the bytes that a device sees."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from spvdbg.case.arrays import DTYPES, Array, is_float, numpy_dtype
from spvdbg.case.manifest import HexValue
from spvdbg.case.steps import Launch
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import DECORATING, NAMING, Module

_BOOL_BYTES = 4  # VkBool32
_ANNOTATING = DECORATING | NAMING


def typed(numbers: Sequence[float], dtype: str, subject: str) -> Array:
    """Floats are rounded. Anything else must fit exactly."""
    wanted = numpy_dtype(dtype)
    try:
        with np.errstate(all="ignore"):
            array = np.array(numbers, np.float64).astype(wanted) if is_float(wanted) else np.array(numbers, wanted)
        if np.isfinite(array).all() if is_float(wanted) else array.tolist() == list(numbers):
            return array
    except (OverflowError, TypeError):
        pass
    what = numbers[0] if len(numbers) == 1 else "one of its values"
    raise SpvdbgError(f"{subject} is {dtype}, which can't hold {what}. Change one of them.")


def from_hex(text: str, subject: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise SpvdbgError(f'{subject} must be bytes in hex, with no 0x: "05000000" is 5.') from None


def specialization_bytes(shader: Module, spec_id: int, value: float | HexValue, subject: str) -> bytes:
    """A number takes the type of the shader's own constant."""
    subject = f"{subject}: specialization constant {spec_id}"
    if isinstance(value, HexValue):
        return from_hex(value.hex, subject)
    # Vulkan ignores an id that the shader lacks, and hosts give one list to many shaders.
    dtype = constant_types(shader).get(spec_id) or ("float64" if isinstance(value, float) else "int64")
    return typed([value], dtype, subject).tobytes().ljust(_BOOL_BYTES if dtype == "bool" else 0, b"\0")


def specialization_value(shader: Module, spec_id: int, data: bytes) -> float | HexValue:
    """A number, if that reads back as the same bytes."""
    dtype = constant_types(shader).get(spec_id)
    if dtype and len(data) >= numpy_dtype(dtype).itemsize:
        element = np.frombuffer(data, numpy_dtype(dtype), 1)[0]
        # The shortest decimal that names a narrow float.
        value: float = float(str(element)) if is_float(element.dtype) else element.item()
        if math.isfinite(value) and specialization_bytes(shader, spec_id, value, "") == data:
            return value
    return HexValue(data.hex())


@lru_cache(maxsize=1024)
def specialization_constants(shader: Module) -> dict[int, int]:
    """The id of each specialization constant, by its SpecId."""
    ids = (each.result or 0 for _, each in shader.find("OpSpecConstant", "OpSpecConstantTrue", "OpSpecConstantFalse"))
    return dict(
        sorted((number, each) for each in ids if (number := shader.decoration_number(each, "SpecId")) is not None)
    )


def constant_types(shader: Module) -> dict[int, str]:
    """The dtype of each specialization constant, by its SpecId."""
    dtypes = {spec_id: shader.type_of(each).dtype for spec_id, each in specialization_constants(shader).items()}
    return {spec_id: dtype for spec_id, dtype in dtypes.items() if dtype in DTYPES}


@lru_cache(maxsize=1024)
def constant_sizes(shader: Module) -> dict[int, int]:
    return {spec_id: shader.type_of(each).packed_bytes for spec_id, each in specialization_constants(shader).items()}


def defaulted_constants(launch: Launch) -> dict[int, float | None]:
    """By SpecId, the default of each that the shader uses and the launch gives no value."""
    shader, given = launch.shader, dict(launch.specialization)
    return {
        spec_id: shader.constant(each)
        for spec_id, each in specialization_constants(shader).items()
        if spec_id not in given and not all(shader.instructions[at].opcode in _ANNOTATING for at in shader.uses[each])
    }
