"""Say what is in a photograph, with ResNet-18's published ImageNet weights."""

import argparse
import json
from importlib import resources
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import namedtensor as nt
from namedtensor import Dim, Float32, NamedTensor, nn


class Batch(Dim): ...
class Channel(Dim): ...
class Height(Dim): ...
class Width(Dim): ...
class Label(Dim): ...
class Rank(Dim): ...


# Channels come last, as they do in a photograph. The layers find them by name.
Images = NamedTensor[Float32, Batch, Height, Width, Channel]
Conv = nn.Conv2d[Channel, Channel, Height, Width]


def conv(inputs: Channel, outputs: Channel, kernel: int, stride: int = 1) -> Conv:
    return nn.Conv2d(
        inputs, outputs, (Height, Width), kernel, stride, padding=kernel // 2, bias=False
    )


class Block(nn.Module):
    def __init__(self, inputs: Channel, outputs: Channel, stride: int = 1) -> None:
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm(outputs)
        self.downsample = (
            nn.Sequential(conv(inputs, outputs, 1, stride), nn.BatchNorm(outputs))
            if stride > 1
            else None
        )

    def __call__(self, x: Images) -> Images:
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (change + (x if self.downsample is None else self.downsample(x))).relu()


def stage(inputs: Channel, outputs: Channel, stride: int) -> nn.Sequential[Block, Block]:
    return nn.Sequential(Block(inputs, outputs, stride), Block(outputs, outputs))


class ResNet18(nn.Module):
    """Attributes have the names that the published weights do."""

    def __init__(self, labels: Label) -> None:
        self.conv1, self.bn1 = conv(Channel(3), Channel(64), 7, stride=2), nn.BatchNorm(Channel(64))
        self.pool = nn.MaxPool2d(over=(Height, Width), kernel=3, stride=2, padding=1)
        self.layer1 = stage(Channel(64), Channel(64), stride=1)
        self.layer2 = stage(Channel(64), Channel(128), stride=2)
        self.layer3 = stage(Channel(128), Channel(256), stride=2)
        self.layer4 = stage(Channel(256), Channel(512), stride=2)
        self.fc = nn.Linear(Channel(512), labels)

    def __call__(self, x: Images) -> NamedTensor[Float32, Batch, Label]:
        x = self.pool(self.bn1(self.conv1(x)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(Height, Width))


def pretrained() -> ResNet18:
    with nt.dry_run():  # No weights are drawn, only to be replaced.
        model = ResNet18(Label(1000))
    # The file has no dim names, and its axes are in the order of ours.
    nt.restore(
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), model, by_position=True
    )
    return model.eval()


def photograph(path: str) -> Images:
    """The middle of a picture, at the size and on the scale that the weights were trained on."""
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    square = ImageOps.fit(upright, (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    pixels = nt.tensor(np.asarray(square), Height, Width, Channel, dtype=Float32) / 255
    mean, std = nt.tensor([0.485, 0.456, 0.406], Channel), nt.tensor([0.229, 0.224, 0.225], Channel)
    return ((pixels - mean) / std).unsqueeze(Batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="*", help="by default, one that scikit-learn ships")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    model = nt.compile(pretrained().freeze().to(args.device))
    # These weights come without the names of ImageNet's classes, so borrow another model's.
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
    for path in args.pictures or [str(resources.files("sklearn.datasets.images") / "china.jpg")]:
        probabilities = model(photograph(path).to(args.device))[Batch, 0].softmax(Label)
        shares, labels = probabilities.topk(Label, Rank(3))
        print(path)
        for share, label in zip(shares.tolist(), labels.tolist(), strict=True):
            print(f"{share:7.1%}  {names['id2label'][str(label)]}", flush=True)


if __name__ == "__main__":
    main()
