"""The shaders that TVM generates: finding them, keeping them, and swapping in others."""
