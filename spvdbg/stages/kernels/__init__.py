"""The device's part of a stage: a kernel's TIR, translated into a shader for the reference executor."""
