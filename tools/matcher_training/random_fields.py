"""Per-sample random values and fields for a batch of square images."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class BatchSampler:
    """Scalars have the shape (count, channels, 1, 1), and fields (count, channels, size, size)."""

    count: int
    size: int

    def uniform(self, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.count, channels, 1, 1)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def normal(self, deviation: float = 1, channels: int = 1) -> Tensor:
        return deviation * torch.randn(self.count, channels, 1, 1)

    def bernoulli(self, probability: float) -> Tensor:
        return (self.uniform() < probability).float()

    def white_noise(self, channels: int = 1) -> Tensor:
        return torch.randn(self.count, channels, self.size, self.size)

    def smooth_noise(self, period_px: float, channels: int = 1) -> Tensor:
        """Unit variance, with features of size `period_px`."""
        knots = torch.arange(-1, self.size / period_px + 2)
        basis = torch.exp(-1.4 * (torch.arange(self.size)[:, None] / period_px - knots) ** 2)
        basis = basis / basis.norm(dim=1, keepdim=True)
        return basis @ torch.randn(self.count, channels, len(knots), len(knots)) @ basis.T

    def get_coordinates(self) -> tuple[Tensor, Tensor]:
        """x and y in pixels from the center, broadcastable to a field."""
        axis = torch.arange(self.size) - (self.size - 1) / 2
        return axis.view(1, 1, 1, -1), axis.view(1, 1, -1, 1)

    def line_distance(self) -> Tensor:
        """Signed distance in pixels to a random line, which is often nearly horizontal or vertical."""
        upright = (self.uniform(0, 4).floor() * math.pi / 2) + self.normal(0.02)
        angle = torch.lerp(self.uniform(0, 2 * math.pi), upright, self.bernoulli(0.5))
        x, y = self.get_coordinates()
        return x * angle.cos() + y * angle.sin() + self.uniform(-0.5, 0.5) * self.size

    def resample(self, image: Tensor, x: Tensor, y: Tensor, mode: str = "bilinear") -> Tensor:
        """`image` at positions given as by `get_coordinates`."""
        grid = torch.stack(torch.broadcast_tensors(x[:, 0], y[:, 0]), dim=-1) * (2 / self.size)
        return functional.grid_sample(image, grid, mode, "border", align_corners=False)

    def blur(self, image: Tensor, sigma: Tensor, motion: Tensor | None = None) -> Tensor:
        """A Gaussian blur and a linear motion blur by the two-channel `motion`, both in pixels."""
        x, y = torch.fft.rfftfreq(self.size), torch.fft.fftfreq(self.size)[:, None]
        response = torch.exp(-2 * math.pi**2 * sigma**2 * (x**2 + y**2))
        if motion is not None:
            phase = math.pi * (motion[:, :1] * x + motion[:, 1:] * y).abs() + 1e-4
            response = response * phase.sin() / phase
        return torch.fft.irfft2(torch.fft.rfft2(image) * response)
