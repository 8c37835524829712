"""Kernels for the tests of spvdbg.tvm, and a stand-in for the Vulkan back end that TVM's wheels lack."""
