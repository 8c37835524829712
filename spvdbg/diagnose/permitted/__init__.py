"""How far a driver that conforms to Vulkan may stray."""
