"""Starts Pythons in which TVMScript is parsed, and runs scripts in them, with a real file behind every frame.

TVM's parser inspects the whole stack at each function and macro. For a frame that has no file, as those of `python -c`
and runpy, that searches all modules several times. It doubled the time that a paged KV cache takes to build.
"""

import sys

# This file is run by its path, so nothing else is imported until `sys.path` is the parent's.


def command(function: str, *arguments: str) -> list[str]:
    """`function` is as in `package.module:name`. It finds the arguments in `sys.argv`, and gives the exit status."""
    return [sys.executable, __file__, function, str(len(sys.path)), *sys.path, *arguments]


def run_as_main(file: str, variables: dict[str, object]) -> dict[str, object]:
    """Runs a script that starts with these variables, and gives those that it ends with."""
    with open(file, "rb") as source:  # noqa: PTH123
        code = compile(source.read(), file, "exec", dont_inherit=True)
    module, outer = type(sys)("__main__"), sys.modules["__main__"]
    vars(module).update(variables, __file__=file)
    sys.modules["__main__"] = module
    try:
        exec(code, vars(module))
    finally:
        sys.modules["__main__"] = outer
    return vars(module)


if __name__ == "__main__":
    target, count, *rest = sys.argv[1:]
    sys.path[:], sys.argv[1:] = rest[: int(count)], rest[int(count) :]
    module_name, function_name = target.split(":")
    sys.exit(getattr(__import__(module_name, fromlist=[function_name]), function_name)())
