"""Fixed input features: images at unit contrast and, for the verifier, what their fit leaves over.

A local least-squares filter explains the mobile image as a blurred, bolder or shifted standard image. What
remains is large only where the shapes differ, so the network need not learn these invariances.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURE_COUNT = 4
RIDGE = 0.004


def _average_cells(images: Tensor, cell_px: int) -> Tensor:
    """The mean over 3 by 3 cells, for each cell."""
    return functional.avg_pool2d(functional.avg_pool2d(images, cell_px), 3, 1, 1, count_include_pad=False)


def _average_locally(images: Tensor, cell_px: int) -> Tensor:
    return functional.interpolate(_average_cells(images, cell_px), scale_factor=cell_px, mode="bilinear")


class ContrastNormalization(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        """Zero mean and about unit variance within a few characters."""
        detail = images - _average_locally(images, 8)
        return detail / (_average_locally(detail * detail, 8) + 0.006).sqrt()


def _build_basis_kernels() -> Tensor:
    """(5, 1, 7, 7): a blur, a sharper and a softer correction to it, and its two derivatives."""
    axis = torch.arange(-3.0, 4)
    squared = axis**2 + axis[:, None] ** 2
    sharp, middle, soft = (
        (-squared / (2 * sigma**2)).flatten().softmax(0).view(7, 7) for sigma in (0.4, 1, 2)
    )
    kernels = [middle, sharp - middle, 1.5 * (soft - middle), middle * axis, middle * axis[:, None]]
    return torch.stack(kernels)[:, None]


def _solve_systems(matrices: Tensor, targets: Tensor) -> Tensor:
    """Conjugate gradients along dimension 1, since ONNX has no linear solver."""
    solution, residual, direction = 0 * targets, targets, targets
    norm = (residual * residual).sum(1, keepdim=True) + 1e-12
    for _ in range(4):
        product = (matrices * direction[:, None]).sum(2) + RIDGE * direction
        step = norm / ((direction * product).sum(1, keepdim=True) + 1e-9)
        solution, residual = solution + step * direction, residual - step * product
        previous_norm, norm = norm, (residual * residual).sum(1, keepdim=True) + 1e-12
        direction = residual + norm / previous_norm * direction
    return solution


class ResidualFeatures(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.kernels = nn.Buffer(_build_basis_kernels(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """The six planes of two RGB images, followed by `FEATURE_COUNT` planes."""
        detail = images - _average_locally(images, 4)
        energy = (_average_cells(detail * detail, 8) + 0.006).unflatten(1, (2, 3))
        # Each image is reduced to one channel, mostly from its strongest color.
        total = energy.sum(2, keepdim=True)
        weights = (energy / (total * (total / 3).sqrt())).flatten(1, 2)
        weighted = detail * functional.interpolate(weights, scale_factor=8, mode="bilinear")
        standard, mobile = weighted.unflatten(1, (2, 3)).sum(2).split(1, dim=1)
        basis = functional.conv2d(standard, self.kernels, padding=3)
        # Every second pixel determines the fit well enough.
        terms, target = basis[..., ::2, ::2].contiguous(), mobile[..., ::2, ::2]
        products = (terms[:, None] * torch.cat([terms, target], dim=1)[:, :, None]).flatten(1, 2)
        moments = _average_cells(products, 4).unflatten(1, (6, 5))
        coefficients = _solve_systems(moments[:, :5], moments[:, 5])
        fitted = (basis * functional.interpolate(coefficients, scale_factor=8, mode="bilinear")).sum(
            1, keepdim=True
        )
        residual = 2 * (mobile - fitted)
        return torch.cat([images / 2, standard, mobile, residual, residual.abs()], dim=1)
