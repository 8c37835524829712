"""Which of a recording's steps Vulkan's synchronization orders, for the three stages that compute work has."""
