"""The two halves of compiling WGSL for an AMD card that is not there. Each needs a process with its own driver.

python -m portability.amd_compiler spirv|machine-code SHADER.wgsl...
"""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

# Precedes what the driver prints about a shader.
HEADING = "=== "


def to_spirv(shaders: Sequence[Path]) -> None:
    """Has wgpu compile each shader on lavapipe, which dumps the SPIR-V that it gets into MESA_SPIRV_DUMP_PATH."""
    from onnxscope.engine.gpu.adapters import choose_adapter
    from onnxscope.engine.gpu.device import Device

    device = Device(choose_adapter(None)).handle
    dumps = Path(os.environ["MESA_SPIRV_DUMP_PATH"])
    for shader in shaders:
        for stale in dumps.iterdir():
            stale.unlink()
        module = device.create_shader_module(code=shader.read_text(encoding="utf-8"))
        device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "main"})
        (dump,) = dumps.iterdir()
        dump.replace(shader.with_suffix(".spv"))


def to_machine_code(shaders: Sequence[Path]) -> None:
    """Gives the SPIR-V to RADV, which prints what RADV_DEBUG asks for. wgpu cannot open a device that only compiles."""
    import vulkan as vk

    application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
    instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
    queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=0, queueCount=1, pQueuePriorities=[1.0])
    # wgpu leaves the bounds checks to the driver.
    features = vk.VkPhysicalDeviceFeatures(robustBufferAccess=True)
    wanted = vk.VkDeviceCreateInfo(pQueueCreateInfos=[queue], pEnabledFeatures=features)
    device = vk.vkCreateDevice(vk.vkEnumeratePhysicalDevices(instance)[0], wanted, None)
    kinds = {"uniform": vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, "storage": vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER}
    compute = vk.VK_SHADER_STAGE_COMPUTE_BIT
    for shader in shaders:
        bindings = [
            vk.VkDescriptorSetLayoutBinding(int(number), kinds[kind], descriptorCount=1, stageFlags=compute)
            for number, kind in re.findall(r"@binding\((\d+)\) var<(\w+)", shader.read_text(encoding="utf-8"))
        ]
        group = vk.vkCreateDescriptorSetLayout(device, vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings), None)
        layout = vk.vkCreatePipelineLayout(device, vk.VkPipelineLayoutCreateInfo(pSetLayouts=[group]), None)
        code = shader.with_suffix(".spv").read_bytes()
        module = vk.vkCreateShaderModule(device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None)
        stage = vk.VkPipelineShaderStageCreateInfo(stage=compute, module=module, pName="main")
        print(f"\n{HEADING}{shader.name}", file=sys.stderr, flush=True)
        vk.vkCreateComputePipelines(device, None, 1, [vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)], None)


if __name__ == "__main__":
    {"spirv": to_spirv, "machine-code": to_machine_code}[sys.argv[1]]([Path(each) for each in sys.argv[2:]])
