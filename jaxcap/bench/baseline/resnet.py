"""ResNet in PyTorch, with the layer names of timm's weights."""

import itertools
from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * channels if bottleneck else channels
        layers = (
            [(inputs, channels, 1, 1), (channels, channels, 3, stride), (channels, self.outputs, 1, 1)]
            if bottleneck
            else [(inputs, channels, 3, stride), (channels, channels, 3, 1)]
        )
        self.depth = len(layers)
        for number, layer in enumerate(layers, 1):
            self.add_module(f"conv{number}", _convolution(*layer))
            self.add_module(f"bn{number}", nn.BatchNorm2d(layer[1]))
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or inputs != self.outputs:
            self.downsample = nn.Sequential(
                _convolution(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs)
            )

    def forward(self, x: Float[Tensor, "images c h w"]) -> Float[Tensor, "images c2 h2 w2"]:
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y.relu_() if number > 1 else y))
        return y.add_(self.downsample(x)).relu_()


def resnet(blocks: Sequence[int], bottleneck: bool) -> nn.Module:
    """Maps normalised pixels to the last grid."""
    model, inputs = nn.Sequential(), 64
    model.add_module("conv1", _convolution(3, inputs, 7, 2))
    model.add_module("bn1", nn.BatchNorm2d(inputs))
    model.add_module("relu", nn.ReLU(inplace=True))
    model.add_module("pool", nn.MaxPool2d(3, 2, 1))
    for stage, count in enumerate(blocks):
        layer = nn.Sequential()
        for index in range(count):
            block = Block(inputs, 64 * 2**stage, 2 if stage and not index else 1, bottleneck)
            layer.append(block)
            inputs = block.outputs
        model.add_module(f"layer{stage + 1}", layer)
    return model.eval()


def fold_batch_norms(model: nn.Module) -> None:
    """Merges each batch normalisation into the convolution before it."""
    for module in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
