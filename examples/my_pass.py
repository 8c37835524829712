"""A pass of one's own, with a bug: `spvdbg hunt --import examples/my_pass.py --pass CheapDivision`."""

import tvm
from tvm import tirx


def cheaper(node):
    """The hardware's division rounds toward zero, which is the same only if nothing is negative."""
    return tirx.Div(node.a, node.b) if isinstance(node, tirx.FloorDiv) else None


@tirx.transform.prim_func_pass(opt_level=0, name="CheapDivision")
def cheap_division(function, _module, _context):
    return function.with_body(tirx.stmt_functor.ir_transform(function.body, None, cheaper))


# TVM's pipeline looks each pass up when it runs, so this puts ours after RemoveNoOp.
remove_no_op = tirx.transform.RemoveNoOp
tirx.transform.RemoveNoOp = lambda: tvm.transform.Sequential([remove_no_op(), cheap_division])
