"""python -m tests.hosts.two_entries SHADER module|inline ENTRY...: makes a pipeline of each, and runs the first."""

import sys
from pathlib import Path

import numpy as np
import vulkan as vk

from tests.hosts.host import Host
from tests.hosts.ordinary import ADD

file, how, *entries = sys.argv[1:]
newer = vk.VkPhysicalDeviceMaintenance5FeaturesKHR(maintenance5=True)
host = Host(["VK_KHR_maintenance5"], newer) if how == "inline" else Host()
code, like = Path(file).read_bytes(), host.pipeline(ADD)
shader = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
given = {"pNext": shader} if how == "inline" else {"module": vk.vkCreateShaderModule(host.device, shader, None)}
stages = [
    vk.VkPipelineShaderStageCreateInfo(stage=vk.VK_SHADER_STAGE_COMPUTE_BIT, pName=each, **given) for each in entries
]
infos = [vk.VkComputePipelineCreateInfo(stage=each, layout=like.layout) for each in stages]
pipelines = vk.vkCreateComputePipelines(host.device, vk.VK_NULL_HANDLE, len(infos), infos, None)
x, y = (host.buffer(np.zeros(64, "f4")) for _ in range(2))
commands = host.begin()
commands.launch(like._replace(handle=pipelines[0]), [x.part(), y.part()], (0, 0))
host.submit(commands)
print(y.values[0])
for each in pipelines:
    vk.vkDestroyPipeline(host.device, each, None)
host.close()
