"""The U-Net that all networks share, and its export to ONNX."""

from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.matcher_training.residuals import FEATURE_COUNT, ResidualFeatures

# The level of normalized paper. Subtracting it makes zero padding look like paper.
PAPER_LEVEL = 195


def _build_convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=0.03), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_build_convolution(width, width), _build_convolution(width, width)[:2])

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.body(features))


class UNet(nn.Module):
    """Maps (count, `input_count`, height, width) planes of normalized images to outputs at `output_stage`.

    Stage n has the stride 2^(n + 1), `widths[n]` channels and `depths[n]` convolutions after the strided one.
    """

    def __init__(
        self,
        widths: list[int],
        depths: list[int],
        output_stage: int,
        output_count: int,
        input_count: int = 6,
        preprocessing: type[nn.Module] = nn.Identity,
    ) -> None:
        super().__init__()
        self.input_count = input_count
        self.preprocessing = preprocessing()
        feature_count = input_count + FEATURE_COUNT * (preprocessing is ResidualFeatures)
        self.encoder = nn.ModuleList(
            nn.Sequential(
                _build_convolution(inputs, width, 3 if stage else 4, 2),
                *(_build_convolution(width, width) for _ in range(depth % 2)),
                *(_Residual(width) for _ in range(depth // 2)),
            )
            for stage, (inputs, width, depth) in enumerate(
                zip([feature_count, *widths], widths, depths, strict=False)
            )
        )
        stages = range(len(widths) - 2, output_stage - 1, -1)
        self.projections = nn.ModuleList(_build_convolution(widths[s + 1], widths[s], 1) for s in stages)
        self.decoder = nn.ModuleList(_build_convolution(widths[s], widths[s]) for s in stages)
        self.head = nn.Conv2d(widths[output_stage], output_count, 1)
        # Detections are rare, while descriptors have no bias.
        nn.init.constant_(self.head.bias, -3 if input_count > 1 else 0)

    def forward(self, images: Tensor) -> Tensor:
        features, skips = self.preprocessing((images.float() - PAPER_LEVEL) * (1 / 64)), []
        for stage in self.encoder:
            features = stage(features)
            skips.append(features)
        for projection, convolution, skip in zip(self.projections, self.decoder, skips[-2::-1], strict=False):
            features = convolution(skip + functional.interpolate(projection(features), scale_factor=2))
        outputs: Tensor = self.head(features)
        return outputs


def export_onnx(model: UNet, path: Path) -> None:
    with torch.device("cpu"):
        torch.onnx.export(
            deepcopy(model).cpu().eval(),
            (torch.zeros(1, model.input_count, 128, 128, dtype=torch.uint8),),
            path,
            input_names=["images"],
            output_names=["odds"],
            dynamic_axes={"images": {2: "height", 3: "width"}, "odds": {2: "rows", 3: "columns"}},
            dynamo=False,
        )
