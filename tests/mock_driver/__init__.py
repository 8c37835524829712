"""A Vulkan driver for tests: the current lavapipe, behind a shader compiler that a test supplies."""
