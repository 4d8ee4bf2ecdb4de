"""A trained ResNet-18 gives PyTorch's answer through `convolt run`."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from tests.support.command_line import report_of, succeed
from tests.support.models import model_path

pytestmark = pytest.mark.slow

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MALAMUTE = 249


class Block(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        stride = filters // channels
        self.conv1, self.bn1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters)
        self.conv2, self.bn2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False), nn.BatchNorm2d(filters)
        shortcut = nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1, self.pool = (
            nn.Conv2d(3, 64, 7, 2, 3, bias=False),
            nn.BatchNorm2d(64),
            nn.MaxPool2d(3, 2, 1),
        )
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width)) for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = self.pool(self.bn1(self.conv1(x)).relu())
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def weights_file():
    """CONVOLT_RESNET18 names a copy, for machines with no network."""
    if path := os.environ.get("CONVOLT_RESNET18"):
        return path
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"ResNet-18's weights cannot be had: {error}")


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    photo, module = model_path("images/dog.jpg"), ResNet18().eval().requires_grad_(False)
    module.load_state_dict(load_file(weights_file()))
    with Image.open(photo) as image:
        pixels = np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))
    x = torch.tensor((pixels / 255 - MEAN) / STD, dtype=torch.float32).permute(2, 0, 1)[None].contiguous()
    path = tmp_path_factory.mktemp("resnet18") / "resnet18.onnx"
    torch.onnx.export(module, (x,), path, dynamo=True, verbose=False)
    logits, in_half = module(x)[0].numpy(), module.half()(x.half())[0].float().numpy()
    return SimpleNamespace(path=path, photo=photo, logits=logits, half_error=relative_error(in_half, logits))


def relative_error(result, reference):
    return np.linalg.norm(result - reference) / np.linalg.norm(reference)


@pytest.mark.parametrize("saved", [False, True], ids=["model", "engine"])
def test_the_top_five_are_pytorchs(resnet, device, saved, tmp_path):
    model, outputs = resnet.path, tmp_path / "outputs.npz"
    if saved:
        model = tmp_path / "resnet18.engine"
        succeed("build", resnet.path, "-o", model, "--device", device)
    scaling = "--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))
    run = report_of("run", model, resnet.photo, *scaling, "-o", outputs, "--device", device)

    assert run["device"].startswith(device)
    best = [guess["index"] for guess in run["outputs"][0]["top"][0]]
    assert best == np.argsort(-resnet.logits)[:5].tolist()
    assert MALAMUTE in best
    (logits,) = np.load(outputs).values()
    assert relative_error(logits[0], resnet.logits) < (1e-4 if device == "cpu" else 2 * resnet.half_error + 1e-3)

    engine = report_of("inspect", model, "--device", device)
    if engine["tier"] == "hopper":
        convolutions = [each["kernel"] for each in engine["plans"][0]["launches"] if "conv" in each["kernel"]]
        assert len(convolutions) >= 20
        assert all(kernel.startswith("conv_hopper") for kernel in convolutions)
