"""Programs that use only what every engine does. Those with a fault lose it with `clean`."""

import os
import signal
import struct
import subprocess
import sys
import threading
import time

import numpy as np
import vulkan as vk

from tests.hosts.host import COMPUTE, DYNAMIC, READ, TRANSFER, WRITE, Host

ADD = """
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(push_constant) uniform P { uint from, to; };
void main() { y[to + gl_GlobalInvocationID.x] = x[from + gl_GlobalInvocationID.x] + 1; }"""
HEAD = ADD[: ADD.index("void")]
ADDRESSED = """#extension GL_EXT_buffer_reference : require
layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(%s Table { Floats x, y; };
void main() { y.at[gl_GlobalInvocationID.x] = 2 * x.at[gl_GlobalInvocationID.x]; }"""
MATVEC = """
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(binding = 2) readonly buffer W { float w[]; };
void main() {
    float sum = 0;
    for (uint k = 0; k < 1024; k++) sum += w[gl_GlobalInvocationID.x * 1024 + k] * x[k];
    y[gl_GlobalInvocationID.x] = tanh(sum);
}"""
clean = sys.argv[2:] == ["clean"]


def start(**features):
    host = Host(**features)
    a, b, c = (host.buffer(np.arange(128, dtype="f4") * scale) for scale in (1, 0, 0))
    return host, host.pipeline(ADD, name="add_one"), host.begin(), a, b, c


def two_launches(between, second=(0, 0)):
    host, add, commands, a, b, c = start()
    commands.launch(add, [a.part(), b.part()], (0, 0))
    between(commands, b)
    commands.launch(add, [b.part(), c.part()], second)
    host.submit(commands)
    return c.values


def no_barrier():
    return two_launches(lambda commands, b: None, (64, 0) if clean else (63, 0))


def barrier_for_another_stage():
    return two_launches(lambda commands, b: commands.barrier(COMPUTE, COMPUTE if clean else TRANSFER))


def barrier_with_no_access():
    return two_launches(lambda commands, b: commands.barrier(COMPUTE, COMPUTE, WRITE * clean, READ))


def barrier_for_too_few_bytes():
    return two_launches(lambda commands, b: commands.barrier(part=b.part(0, 256 if clean else 128)))


def barrier_with_a_hole():
    def in_parts(commands, b):
        commands.barrier(part=b.part(16, 112))
        commands.barrier(part=b.part(128 if clean else 132))

    return two_launches(in_parts, (4, 0))


def event_set_too_early():
    host, add, commands, a, b, c = start()
    event = vk.vkCreateEvent(host.device, vk.VkEventCreateInfo(), None)
    if not clean:
        vk.vkCmdSetEvent(commands.handle, event, COMPUTE)
    commands.launch(add, [a.part(), b.part()], (0, 0))
    if clean:
        vk.vkCmdSetEvent(commands.handle, event, COMPUTE)
    vk.vkCmdFillBuffer(commands.handle, c.handle, 256, 256, 1)
    memory = [vk.VkMemoryBarrier(srcAccessMask=WRITE, dstAccessMask=READ)]
    vk.vkCmdWaitEvents(commands.handle, 1, [event], COMPUTE, COMPUTE, 1, memory, 0, None, 0, None)
    commands.launch(add, [b.part(), c.part(0, 256)], (0, 0))
    host.submit(commands)
    return c.values


def wait_for_an_earlier_value():
    host, add, first, a, b, c = start()
    semaphore, (second, third, last) = host.timeline(), (host.begin() for _ in range(3))
    vk.vkCmdFillBuffer(first.handle, c.handle, 256, 128, 1)
    second.launch(add, [a.part(), b.part()], (0, 0))
    vk.vkCmdFillBuffer(third.handle, c.handle, 384, 128, 1)
    last.launch(add, [b.part(), c.part(0, 256)], (0, 0))
    for value, commands in enumerate((first, second, third), 1):
        values = vk.VkTimelineSemaphoreSubmitInfo(pSignalSemaphoreValues=[value])
        host.submit(commands, wait=False, pNext=values, pSignalSemaphores=[semaphore])
    values = vk.VkTimelineSemaphoreSubmitInfo(pWaitSemaphoreValues=[2 if clean else 1])
    host.submit(last, pNext=values, pWaitSemaphores=[semaphore], pWaitDstStageMask=[COMPUTE])
    return c.values


def wait_on_an_older_fence():
    host, add, first, a, b, c = start()
    vk.vkCmdFillBuffer(first.handle, c.handle, 256, 256, 1)
    (second := host.begin()).launch(add, [a.part(), b.part()], (0, 0))
    waits = host.in_flight(first), host.in_flight(second)
    waits[1 if clean else 0]()
    (last := host.begin()).launch(add, [b.part(), c.part(0, 256)], (0, 0))
    host.submit(last)
    return c.values


def host_write_in_flight():
    """Its twin writes to the same buffer just as early, but where the launch doesn't read."""
    host, add, first, a, b, c = start()
    first.launch(add, [a.part(), b.part()], (0, 0))
    host.submit(first)
    (second := host.begin()).launch(add, [a.part(), c.part()], (0, 0))
    wait = host.in_flight(second)
    a.values[64 if clean else 63] = -1
    wait()
    a.values[:] = 5
    host.submit(second)
    return c.values


def copy_past_its_buffer():
    host, add, commands, a, b, c = start()
    commands.launch(add, [a.part(), b.part()], (0, 0))
    commands.barrier()
    small = host.buffer(np.zeros(127, "f4"), mapped=False)  # whose memory has room for the excess
    vk.vkCmdCopyBuffer(commands.handle, b.handle, small.handle, 1, [vk.VkBufferCopy(0, 0, 508 if clean else 512)])
    commands.barrier()
    commands.launch(add, [small.part(), c.part()], (0, 0))
    host.submit(commands)
    return c.values


def broken_chain():
    def chain(commands, b):
        commands.barrier(COMPUTE, TRANSFER, WRITE, 0)
        commands.barrier(TRANSFER if clean else vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, COMPUTE, 0, READ)

    return two_launches(chain)


def write_after_read():
    host, add, commands, a, b, c = start()
    commands.launch(add, [a.part(), b.part()], (0, 0))
    if clean:
        commands.barrier(COMPUTE, COMPUTE, 0, 0)
    commands.launch(add, [c.part(), a.part()], (0, 0))
    host.submit(commands)
    return b.values


def unordered_submissions():
    host, add, commands, a, b, c = start()
    commands.launch(add, [a.part(), b.part()], (0, 0))
    host.submit(commands, wait=clean)
    (commands := host.begin()).launch(add, [b.part(), c.part()], (0, 0))
    host.submit(commands)
    return c.values


def unordered_indirect():
    host, add, commands, a, b, c = start()
    groups = host.buffer(np.zeros(4, "u4"))
    commands.launch(add, [a.part(), b.part()], (0, 0))
    vk.vkCmdFillBuffer(commands.handle, groups.handle, 0, 16, 1)
    commands.barrier(target=COMPUTE | vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT * clean)
    commands.bind(add, [b.part(), c.part()], (0, 0))
    vk.vkCmdDispatchIndirect(commands.handle, groups.handle, 0)
    host.submit(commands)
    return c.values


def second_launch(source=ADD, part=(), features=None, **options):
    host, add, commands, a, b, c = start(**features or {})
    commands.launch(add, [a.part(), b.part()], (0, 0), 2)
    commands.barrier()
    commands.launch(host.pipeline(source, **options), [b.part(*part), c.part()], (0, 0))
    host.submit(commands)
    return c.values


def misaligned_offset():
    return second_launch(part=(256 if clean else 4,))


def short_range():
    return second_launch(part=(0, 256 if clean else 240))


def range_past_its_buffer():
    return second_launch(part=(256, 256 if clean else 272))


def no_barrier_through_a_table():
    host, add, commands, a, b, c = start()
    table = host.buffer(np.array([host.address(b), host.address(c)], "u8"))
    commands.launch(add, [a.part(), b.part()], (0, 64 * clean))
    commands.launch(host.pipeline(ADDRESSED % "binding = 0) readonly buffer", 1), [table.part()])
    host.submit(commands)
    return c.values


def feature_not_enabled():
    source = HEAD + "void main() { y[gl_LocalInvocationIndex] = float(double(x[gl_LocalInvocationIndex]) / 3); }"
    return second_launch(source, features={"shaderFloat64": clean})


def bad_specialization():
    body = "void main() { uint i = gl_LocalInvocationIndex; tile[i] = x[i]; barrier(); y[i] = tile[63 - i]; }"
    source = f"{HEAD}layout(constant_id = 0) const int N = 64; shared float tile[N];{body}"
    return second_launch(source, constant=64 if clean else 60)


def constant_of_one_byte():
    body = "void main() { y[gl_LocalInvocationIndex] = int(B); }"
    source = f"{HEAD}layout(constant_id = 0) const bool B = false;{body}"
    return second_launch(source, constant=1, constant_size=4 if clean else 1)


def wide_comparison():
    """Lavapipe 22.3 gets it wrong."""
    body = "void main() { int i = int(gl_LocalInvocationIndex); y[i] = int64_t(i) < 10L ? x[i] : 7; }"
    return second_launch(f"#extension GL_ARB_gpu_shader_int64 : require\n{HEAD}{body}", features={"shaderInt64": True})


def stray_address():
    host, _, commands, a, b, c = start()
    table = host.buffer(np.array([host.address(a), host.address(b)], "u8"))
    commands.launch(host.pipeline(ADDRESSED % "binding = 0) readonly buffer", 1), [table.part()])
    commands.barrier()
    pushed = struct.pack("2Q", host.address(b) + (256 if clean else 272), host.address(c))
    commands.launch(host.pipeline(ADDRESSED % "push_constant) uniform", 1), [], pushed)
    host.submit(commands)
    return b.values


def everything():
    """Nine launches, by every way that there is to get data and commands to one."""
    host, add, commands, a, b, c = start()
    local = host.buffer(a.values, mapped=False)
    commands.copy(a, local)
    vk.vkCmdFillBuffer(commands.handle, b.handle, 0, 512, 0x40000000)
    commands.barrier()
    vk.vkCmdUpdateBuffer(commands.handle, local.handle, 4, 4, vk.ffi.new("float[]", [9.0]))
    commands.barrier()
    commands.launch(host.pipeline(ADD, pushed=True), [local.part(), b.part()], (0, 0))
    commands.barrier()
    commands.launch(host.pipeline(ADD, kind=DYNAMIC), [b.part(0, 256), c.part(0, 256)], (0, 0), offsets=[0, 256])
    commands.barrier()
    inner = host.begin(secondary=True)
    inner.launch(add, [c.part(256), c.part(0, 256)], (0, 0))
    inner.barrier()
    inner.copy(c._replace(size=256), local._replace(size=256))
    inner.barrier()
    vk.vkCmdExecuteCommands(commands.handle, 2, [inner.ended()] * 2)
    host.submit(commands)
    a.values[:] = -a.values
    host.submit(commands)

    # This one is submitted before its signal, which comes from another thread after a host write.
    semaphore, late = host.timeline(), host.begin()
    late.launch(add, [a.part(), b.part()], (0, 0))
    values = vk.VkTimelineSemaphoreSubmitInfo(pWaitSemaphoreValues=[1])
    host.submit(late, wait=False, pNext=values, pWaitSemaphores=[semaphore], pWaitDstStageMask=[COMPUTE])

    def release():
        time.sleep(0.1)
        a.values[0] = 100
        vk.vkSignalSemaphore(host.device, vk.VkSemaphoreSignalInfo(semaphore=semaphore, value=1))

    threading.Thread(target=release).start()
    vk.vkQueueWaitIdle(host.queue)
    result = np.concatenate([b.values, c.values])
    host.close()
    return result


def children():
    for name in ("no_barrier", "short_range"):
        subprocess.run([sys.executable, "-m", "tests.hosts", name, "clean"], check=True)
    return np.array(sys.stdin.read().split(), float)


def dies_after():
    second_launch()
    os.kill(os.getpid(), signal.SIGKILL)


def dies_within():
    host, add, commands, a, b, _ = start()
    commands.launch(add, [a.part(), b.part()], (0, 0))
    host.submit(commands)
    (commands := host.begin()).launch(
        host.pipeline(ADDRESSED % "push_constant) uniform", 1), [], struct.pack("2Q", 64, 64)
    )
    host.submit(commands)


def waits_for_ctrl_c():
    second_launch()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print("waiting", flush=True)
    time.sleep(60)


def two_instances():
    for _ in range(2):
        host, add, commands, a, b, _ = start()
        for _ in range(2):
            commands.launch(add, [a.part(), b.part()], (0, 0))
            commands.barrier()
        host.submit(commands)
        result = b.values.copy()
        host.close()
    return result


def cache():
    """Each launch binds all of 20 MB and writes 256 bytes, in one command buffer. The argument is their number."""
    host, add, commands, a, _, _ = start()
    large = host.buffer(np.zeros(5_000_000, "f4"))
    for index in range(int(sys.argv[2])):
        commands.launch(add, [a.part(), large.part()], (0, 64 * index))
        commands.barrier()
    host.submit(commands)
    return large.values


def small_cache():
    """The results fill the layer's staging several times, while one pipeline, set and constant stay bound."""
    host, _, commands, a, _, _ = start()
    large = host.buffer(np.zeros(1 << 20, "f4"))
    host.name(large.handle, vk.VK_OBJECT_TYPE_BUFFER, "cache")
    host.name(a.handle, vk.VK_OBJECT_TYPE_BUFFER, f"A buffer that nobody named ({'usage, ' * 10})")
    body = "void main() { y[to + gl_LocalInvocationIndex] += x[from + gl_LocalInvocationIndex]; }"
    commands.bind(host.pipeline(HEAD.replace("writeonly", "") + body), [a.part(), large.part()], (3, 640))
    for _ in range(12):
        vk.vkCmdDispatch(commands.handle, 1, 1, 1)
        commands.barrier()
    host.submit(commands)
    return large.values


def no_dispatch():
    start()
    return np.zeros(1)


def model(layers=4, tokens=3):
    """Each layer has 4 MB of weights. Every token is a submission."""
    host, random = Host(), np.random.default_rng(0)
    pipelines = [host.pipeline(MATVEC, 3, name=f"layer_{parity}") for parity in ("even", "odd")]
    staging, state = host.buffer(np.zeros(1 << 20, "f4")), [host.buffer(np.ones(1024, "f4")) for _ in range(2)]
    weights, token = [host.buffer(staging.values, mapped=False) for _ in range(layers)], host.begin()
    for index, each in enumerate(weights):
        staging.values[:] = random.standard_normal(1 << 20, "f4") / 16
        (upload := host.begin()).copy(staging, each)
        host.submit(upload)
        token.launch(
            pipelines[index % 2], [state[index % 2].part(), state[1 - index % 2].part(), each.part()], groups=16
        )
        token.barrier()
    for _ in range(tokens):
        host.submit(token)
    return state[0].values


def large_model():
    return model(26, 40)


def model_on_a_full_disk():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (6 << 20, 6 << 20))
    second_launch()
    return model()
