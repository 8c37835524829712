"""Programs that use Vulkan directly, for `spvdbg record` to record."""
