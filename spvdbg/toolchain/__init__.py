"""Finding and calling the SPIR-V programs."""
