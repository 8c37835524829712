"""What runs a case: Vulkan drivers and the reference executor, each in a worker process."""
