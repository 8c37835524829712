"""The first block of a pretrained model, through torch.export and on Vulkan, against PyTorch.

    spvdbg check examples/pretrained.py vision|speech [float16]

It needs torch and transformers, and downloads the model from Hugging Face.
"""

import sys

import numpy as np
import torch
import transformers
import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program


def vision():
    """DINOv2's patch embedding and encoder, on a picture of four patches."""
    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
    parts = {"patches": model.embeddings.patch_embeddings, "layer": torch.nn.Sequential(model.encoder.layer[0])}
    return parts, torch.randn(1, 3, 28, 28)


def speech():
    """Whisper's encoder, on 16 frames of a spectrogram."""
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager").encoder

    class Frames(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1, self.conv2, self.layers = encoder.conv1, encoder.conv2, encoder.layers[:1]

        def forward(self, x):
            x = torch.nn.functional.gelu(self.conv2(torch.nn.functional.gelu(self.conv1(x))))
            return self.layers[0](x.transpose(1, 2), None)

    return {"encoder": Frames()}, torch.randn(1, 80, 16)


def main(kind, dtype="float32"):
    torch.manual_seed(0)
    parts, x = {"vision": vision, "speech": speech}[kind]()
    model = torch.nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    with torch.no_grad():
        expected = model.eval()(x).numpy()
        module = from_exported_program(torch.export.export(model, (x,)), unwrap_unit_return_tuple=True)
    if dtype == "float16":
        module = relax.transform.ToMixedPrecision(out_dtype=dtype)(module)
    device = tvm.vulkan()
    machine = relax.VirtualMachine(tvm.compile(module, target=tvm.target.Target.from_device(device)), device)
    result = machine["main"](tvm.runtime.tensor(x.numpy(), device)).numpy()
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main(*sys.argv[1:])
