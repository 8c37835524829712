"""test_bias.py with a way round TVM 0.26's bug: unfused, no kernel takes a remainder of a remainder."""

import test_bias
import tvm


def test_bias_unfused():
    with tvm.transform.PassContext(disabled_pass=["FuseOps"]):
        test_bias.test_bias()
