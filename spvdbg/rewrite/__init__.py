"""Every change that spvdbg makes to a shader: fixes, workarounds and instrumentation."""
