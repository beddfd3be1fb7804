"""Build ResNet-18, load its published ImageNet weights, and classify images."""

import argparse
import sys
from pathlib import Path

import numpy as np

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L

MODEL = "timm/resnet18.a1_in1k"
# The colours of ImageNet, by which the network's training images were normalised.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


class Block(lk.Link):
    """Two convolutions, added to their input."""

    def __init__(self, in_channels, channels, stride=1):
        super().__init__()
        self.conv1 = L.Conv2d(in_channels, channels, 3, stride, padding=1, bias=False)
        self.bn1 = L.BatchNorm2d(channels)
        self.conv2 = L.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = L.BatchNorm2d(channels)
        if stride == 1 and in_channels == channels:
            self.downsample = L.Identity()
        else:
            shortcut = L.Conv2d(in_channels, channels, 1, stride, bias=False)
            self.downsample = lk.Sequential(shortcut, L.BatchNorm2d(channels))

    def forward(self, x):
        hidden = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(hidden)) + self.downsample(x))


class ResNet18(lk.Link):
    """From images ``(batch, 3, H, W)`` to logits. The attributes have the checkpoint's names."""

    def __init__(self, classes=1000):
        super().__init__()
        self.conv1 = L.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = L.BatchNorm2d(64)
        self.layer1 = lk.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = lk.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = lk.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = lk.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = L.Linear(512, classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.flatten(F.adaptive_avg_pool2d(x, 1), 1))


def download_weights():
    from huggingface_hub import hf_hub_download

    return hf_hub_download(MODEL, "model.safetensors")


def pretrained(weights=None):
    model = ResNet18()
    lk.load(model, weights or download_weights())  # strict: every key on either side must match
    return model.eval()


def read_image(path):
    """Return the central square of a picture as a normalised array of shape (3, 224, 224)."""
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (224, 224), bleed=0.025), np.float32) / 255
    return ((pixels - MEAN) / STD).transpose(2, 0, 1)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", type=Path, help="pictures (default: random noise)")
    parser.add_argument("--weights", type=Path, help=f"a safetensors file (default: {MODEL})")
    args = parser.parse_args(argv)
    try:
        images = [(path, read_image(path)) for path in args.images]
        model = pretrained(args.weights)
    except ModuleNotFoundError as error:
        package = "pillow" if error.name == "PIL" else error.name
        sys.exit(f"Error: this needs `pip install {package}`.")
    except (lk.LayerkitError, OSError) as error:
        sys.exit(f"Error: {error}")

    noise = np.random.default_rng(0).standard_normal((3, 224, 224), dtype=np.float32)
    for name, image in images or [("noise", noise)]:
        with lk.no_grad():
            (chances,) = F.softmax(model(image[None]), -1).data
        best = chances.argsort()[::-1][:3]
        print(f"{name}:", ", ".join(f"class {i} ({chances[i]:.1%})" for i in best))


if __name__ == "__main__":
    main()
