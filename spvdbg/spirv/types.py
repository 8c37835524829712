"""SPIR-V types as plain values."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal[
    "void",
    "bool",
    "int",
    "float",
    "encoded-float",  # bfloat16 and float8, which have no arithmetic of their own
    "vector",
    "matrix",
    "cooperative-matrix",
    "tensor",  # a tensor layout or view, as a row of integers
    "array",
    "runtime-array",
    "struct",
    "pointer",
    "address",  # a pointer to PhysicalStorageBuffer
    "image",
    "sampled-image",
    "sampler",
    "other",
]
ENCODINGS = {"BFloat16KHR": "bfloat16", "Float8E4M3EXT": "float8_e4m3fn", "Float8E5M2EXT": "float8_e5m2"}


class TileShape(NamedTuple):
    """The shape of a cooperative matrix."""

    rows: int
    columns: int
    scope: int
    use: int | None
    """0, 1 and 2 for A, B and the accumulator. SPV_NV_cooperative_matrix has none."""


class ImageType(NamedTuple):
    """What OpTypeImage says."""

    dim: str
    """`1D`, `2D`, `3D`, `Cube` or `Buffer`."""
    is_arrayed: bool
    is_multisampled: bool
    is_storage: bool
    format: str
    """SPIR-V's name, which may be `Unknown`."""
    sampled_dtype: str
    """Of the values that are read and written."""

    @property
    def view_kind(self) -> str:
        return self.dim.lower() + ("-array" if self.is_arrayed else "")

    @property
    def dimensions(self) -> int:
        """Of one layer or face."""
        return {"3D": 3, "2D": 2, "Cube": 2}.get(self.dim, 1)


@dataclass(frozen=True, eq=False)
class Type:
    id: int
    kind: Kind
    width: int = 0
    """Bits, for an int or a float."""
    signed: bool = False
    parts: tuple["Type", ...] = ()
    """A struct's members, or the one type that a vector, matrix, array or pointer holds."""
    length: int = 0
    """Of a vector, a matrix or a sized array."""
    storage: str = ""
    """A pointer's storage class."""
    depth: int = 0
    packed_bytes: int = 0
    """Size with no padding, and 4 bytes for a bool."""
    encoding: str = ""
    """NumPy's name for an encoded float."""
    tile: TileShape | None = None
    image: ImageType | None = None
    """Of an image or a sampled image."""

    @property
    def descriptor(self) -> "Type":
        """What an array of descriptors holds, else this type."""
        return self.element if self.kind in ("array", "runtime-array") else self

    @property
    def image_type(self) -> ImageType | None:
        """Of an image, a sampled image or an array of either."""
        return self.descriptor.image

    @property
    def element(self) -> "Type":
        return self.parts[0]

    @property
    def scalar(self) -> "Type":
        """A vector's component type, else this type."""
        return self.element if self.kind == "vector" else self

    @property
    def component(self) -> "Type":
        """The same, or a cooperative matrix's."""
        return self.element if self.tile else self.scalar

    @property
    def lanes(self) -> int:
        return self.length if self.kind == "vector" else 1

    @property
    def dtype(self) -> str:
        """NumPy's name for a scalar type, or for a vector's components."""
        scalar = self.scalar
        if scalar.kind in ("int", "address"):
            return f"{'int' if scalar.signed else 'uint'}{scalar.width}"
        return f"float{scalar.width}" if scalar.kind == "float" else scalar.encoding or scalar.kind
