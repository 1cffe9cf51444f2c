"""Fine-tunes a pretrained ResNet-18 at sites that differ in their cameras and in their classes.

The convolutions are shared. Each site keeps its own BatchNorm layers (FedBN), and a head of its own size.
It needs `pip install huggingface_hub scikit-learn`, and downloads the weights (47 MB) from Hugging Face.
"""

import argparse
from fnmatch import fnmatch
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, max_pool2d

import sdflmq_pso as fl

PERSONAL = ["fc.*", "*bn?.*", "*.downsample.1.*"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--out", type=Path, default=Path("resnet"), help="for the run, and the sites' models")
args = parser.parse_args()
pretrained = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
pixels, digits = map(torch.tensor, load_digits(return_X_y=True))


class Block(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        stride = width // before
        self.conv1, self.bn1 = nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x):
        return (self.downsample(x) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


class ResNet18(nn.Module):
    """With the tensor names of torchvision and timm, either of which can take its place."""

    def __init__(self, classes):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)
        self.load_state_dict(load_file(pretrained))
        self.fc = nn.Linear(512, classes)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 0.5  # ImageNet's statistics have to give way within a few batches.

    def forward(self, x):
        x = max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def data_of(index, count):
    """The first site tells 4 digits apart and the second 7, and that one's camera gives negatives."""
    classes = min(10, 4 + 3 * index)
    mine = torch.tensor(fl.partition(digits, parts=count)[index])
    mine = mine[digits[mine] < classes]
    images = interpolate(pixels[mine].float().view(-1, 1, 8, 8) / 8 - 1, 32, mode="bilinear")
    return images.expand(-1, 3, -1, -1) * (-1) ** index, digits[mine], classes


def accuracy(model, images, labels):
    with torch.no_grad():
        return (model.eval()(images[:100]).argmax(1) == labels[:100]).float().mean()


def client(site):
    images, labels, classes = data_of(site.index, site.count)
    torch.manual_seed(site.index)
    model = ResNet18(classes)
    body = [parameter for name, parameter in model.named_parameters() if not name.startswith("fc.")]
    groups = [{"params": body, "lr": 1e-3}, {"params": model.fc.parameters(), "lr": 1e-2}]
    optimiser = torch.optim.Adam(groups, fused=True)

    def evaluate(model):
        return 100, {"accuracy": accuracy(model, images, labels)}

    with site.join(model=model, local=PERSONAL, evaluate=evaluate) as member:
        for step in member.rounds():
            torch.manual_seed(step.seed)
            for batch in torch.randint(100, len(labels), (8, 32)):
                optimiser.zero_grad()
                cross_entropy(model(images[batch]), labels[batch]).backward()
                optimiser.step()
            step.submit(examples=len(labels) - 100)

    # What is personal exists only here, so the site has to save it.
    personal = {n: t for n, t in model.state_dict().items() if any(fnmatch(n, p) for p in PERSONAL)}
    save_file(personal, args.out / f"{site.name}.safetensors")


def show(record):
    print(f"round {record.round}: accuracy {record.metrics['accuracy']:.3f}")


run = fl.run(
    client=client, clients=2, rounds=args.rounds, codec="binary", out=args.out / "run", on_round=show
)

# A site's whole model is the run's shared tensors and its own.
images, labels, classes = data_of(1, 2)
model = ResNet18(classes)
run.load_into(model)
model.load_state_dict(load_file(args.out / "client-2.safetensors"), strict=False)
print(f"client-2, put together again: accuracy {accuracy(model, images, labels):.3f}")
