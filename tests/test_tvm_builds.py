"""When a test that is run again gets what it compiled the first time."""

import pytest
import tvm
from tvm.ir.transform import PassContext

from spvdbg.tvm.watching import hooks
from spvdbg.tvm.watching.builds import Builds

SETTINGS = {
    "default": PassContext,
    "level": lambda: PassContext(opt_level=0),
    "disabled": lambda: PassContext(disabled_pass=["tirx.UnrollLoop"]),
    "required": lambda: PassContext(required_pass=["tirx.UnrollLoop"]),
    "flag": lambda: PassContext(config={"tirx.disable_vectorize": True}),
    "unroll 4": lambda: PassContext(config={"tirx.UnrollLoop": {"auto_max_step": 4}}),
    "unroll 8": lambda: PassContext(config={"tirx.UnrollLoop": {"auto_max_step": 8}}),
    "target": lambda: tvm.target.Target("vulkan"),
}


def built(builds, context):
    with context():
        return builds.make(lambda _: object(), tvm.IRModule())


@pytest.fixture(autouse=True)
def with_hooks():
    hooks.install()


@pytest.mark.parametrize("name", SETTINGS)
def test_a_build_is_reused_only_under_the_same_settings(name):
    library = built(first := Builds(), SETTINGS[name])
    assert [each for each, context in SETTINGS.items() if built(Builds(first), context) is library] == [name]


def test_a_new_instrument_gets_a_build_to_see():
    def instrumented():
        return PassContext(instruments=[tvm.instrument.pass_instrument(type("Own", (), {}))()])

    library = built(first := Builds(), instrumented)
    assert built(Builds(first), instrumented) is not library
