"""Whether a device fuses products with sums. Imitating that often gives its very bits, which spares an error run."""

from spvdbg.spirv.module import Module


class Contractions:
    """What has been seen of one device."""

    def __init__(self) -> None:
        self._has_worked: dict[Module, bool] = {}
        self._fuses: bool | None = None

    def worth_trying(self, shader: Module) -> str | None:
        """The quirk. Each try compiles the shader again, so one that has failed is not repeated."""
        if not self._has_worked.get(shader, True):
            return None
        operations = shader.operations
        if "Fma" in operations and not self._fuses:
            return "split-fma"
        # No quirk gives the bits of a device's own exponential.
        return "fuse" if self._fuses is not False and "OpFMul" in operations and "Exp" not in operations else None

    def note(self, shader: Module, quirk: str, has_worked: bool) -> None:
        self._has_worked.setdefault(shader, has_worked)
        if self._fuses is None and (has_worked or quirk == "fuse"):
            self._fuses = has_worked and quirk == "fuse"
