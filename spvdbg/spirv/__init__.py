"""SPIR-V modules: reading, reflection, editing, alignment and the GLSL round trip."""
