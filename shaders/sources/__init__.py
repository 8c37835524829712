"""What the example cases are made from. Only `kernels` and `__main__` need TVM."""
