"""Adds code that carries, beside each value, how far Vulkan lets it be off."""
