"""The Vulkan layer's C sources, and what builds them."""
