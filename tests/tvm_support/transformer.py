"""A small transformer block in Relax and in NumPy. It has no recorded shaders, so it needs a TVM with Vulkan."""

import numpy as np
import tvm
from tvm import relax

from shaders.sources.references import softmax

WIDTH = 32
WEIGHTS = ("query", "key", "value", "up", "down")


def module():
    """Over any number of tokens."""
    x = relax.Var("x", relax.TensorType([tvm.tirx.Var("tokens", "int64"), WIDTH], "float32"))
    query, key, value, up, down = (relax.Var(name, relax.TensorType([WIDTH, WIDTH], "float32")) for name in WEIGHTS)
    op, builder = relax.op, relax.BlockBuilder()
    with builder.function("main", [x, query, key, value, up, down]):
        with builder.dataflow():
            scores = op.matmul(op.matmul(x, query), op.permute_dims(op.matmul(x, key)))
            attended = builder.emit(x + op.matmul(op.nn.softmax(scores), op.matmul(x, value)))
            result = builder.emit_output(attended + op.matmul(op.nn.relu(op.matmul(attended, up)), down))
        builder.emit_func_output(result)
    return builder.get()


def random_inputs(tokens):
    shapes = [(tokens, WIDTH), *[(WIDTH, WIDTH)] * len(WEIGHTS)]
    return [np.random.uniform(-0.4, 0.4, shape).astype(np.float32) for shape in shapes]


def reference(x, query, key, value, up, down):
    attended = x + softmax((x @ query) @ (x @ key).T) @ (x @ value)
    return attended + np.maximum(attended @ up, 0) @ down
