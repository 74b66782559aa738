"""Liu et al.'s U-Net with skip-convolution blocks (sections 2.4 and 3, Figs. 2 and 3)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

WIDTHS = (1, 2, 4, 8, 8, 8, 8, 8)  # each level's channels, in units of the first's
SKIP_BLOCKS = (8, 8, 4, 4, 2, 2, 1)  # the paper gives neither these nor the widths; both are SkipConvNet's
SLOPE = 0.2
DROPOUT = 0.3
DROPOUT_LAYERS = 3


class SkipBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.LeakyReLU(SLOPE), nn.Conv2d(channels, channels, 3, padding=1))
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, image: Tensor) -> Tensor:
        return self.norm(image + self.branch(image))


class UNet(nn.Module):
    """Clips x frames x features to clips x frames x `bins`, between -`bound` and `bound`.

    Features of another size than `bins` pass through a learnt projection first.
    """

    def __init__(self, features: int, bins: int, width: int, bound: float = 1) -> None:
        super().__init__()
        self.bound = bound
        self.projection = nn.Identity() if features == bins else nn.Linear(features, bins)
        sizes = [1, *(width * factor for factor in WIDTHS)]
        self.encoder = nn.ModuleList(
            nn.Sequential(nn.Conv2d(narrow, wide, 3, 2, 1), nn.BatchNorm2d(wide), nn.LeakyReLU(SLOPE))
            for narrow, wide in pairwise(sizes)
        )
        self.skips = nn.ModuleList(
            nn.Sequential(*(SkipBlock(size) for _ in range(count)))
            for size, count in zip(sizes[1:], SKIP_BLOCKS, strict=False)
        )
        self.decoder = nn.ModuleList()
        for depth, level in enumerate(range(len(WIDTHS), 1, -1)):
            layer = nn.ConvTranspose2d(sizes[level] * (2 if depth else 1), sizes[level - 1], 2, 2)
            dropout = [nn.Dropout(DROPOUT)] if depth < DROPOUT_LAYERS else []
            self.decoder.append(nn.Sequential(layer, nn.BatchNorm2d(sizes[level - 1]), nn.ReLU(), *dropout))
        self.output = nn.ConvTranspose2d(2 * width, 1, 2, 2)
        for start_silent in self.output.parameters():
            nn.init.zeros_(start_silent)

    def forward(self, features: Tensor) -> Tensor:
        """The frames must be a multiple of 256, which the eight levels halve to one."""
        levels = [self.projection(features)[..., None].permute(0, 3, 1, 2)]  # channels last is quicker
        for layer in self.encoder:
            levels.append(layer(levels[-1]))
        image = levels.pop()
        for layer, skip in zip(self.decoder, list(self.skips)[::-1], strict=True):
            image = torch.cat([layer(image), skip(levels.pop())], dim=1)
        return self.bound * self.output(image)[:, 0].tanh()
