"""SPIR-V types as plain values."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "void", "bool", "int", "float", "vector", "matrix", "array", "runtime-array", "struct", "pointer", "other"
]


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

    @property
    def element(self) -> "Type":
        return self.parts[0]

    @property
    def scalar(self) -> "Type":
        """A vector's component type, else this type."""
        return self.element if self.kind == "vector" else self

    @property
    def lanes(self) -> int:
        return self.length if self.kind == "vector" else 1

    @property
    def dtype(self) -> str:
        """NumPy's name for a scalar type, or for a vector's components."""
        scalar = self.scalar
        if scalar.kind == "int":
            return f"{'int' if scalar.signed else 'uint'}{scalar.width}"
        return f"float{scalar.width}" if scalar.kind == "float" else scalar.kind
