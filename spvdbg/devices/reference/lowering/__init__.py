"""From SPIR-V to the executor's own form."""
