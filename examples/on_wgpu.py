"""A two-step program on wgpu. It prints its result."""

import numpy as np
import wgpu

SOURCE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if (id.x < arrayLength(&y)) { y[id.x] = tanh(x[id.x]) + x[(id.x + 1u) % arrayLength(&x)]; }
}"""
adapter = next(each for each in wgpu.gpu.enumerate_adapters_sync() if each.info["backend_type"] == "Vulkan")
device = adapter.request_device_sync()
usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
buffers = [device.create_buffer_with_data(data=np.linspace(-2, 2, 1000, dtype="f4"), usage=usage)]
buffers += [device.create_buffer(size=4000, usage=usage) for _ in range(2)]
pipeline = device.create_compute_pipeline(layout="auto", compute={"module": device.create_shader_module(code=SOURCE)})
encoder = device.create_command_encoder()
work = encoder.begin_compute_pass()
work.set_pipeline(pipeline)
for pair in (buffers[:2], buffers[1:]):
    entries = [{"binding": index, "resource": {"buffer": each}} for index, each in enumerate(pair)]
    work.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
    work.dispatch_workgroups(16)
work.end()
device.queue.submit([encoder.finish()])
print(np.frombuffer(device.queue.read_buffer(buffers[2]), "f4").sum())
