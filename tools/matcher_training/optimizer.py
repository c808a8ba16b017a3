"""The optimizer of all networks."""

import torch

from tools.matcher_training.models import UNet


class Optimizer:
    """Muon (Jordan et al. 2024) for the kernels, which `torch.optim.Muon` rejects, and Adam for the rest."""

    def __init__(self, model: UNet) -> None:
        named = list(model.named_parameters())
        self._kernels = [weight for name, weight in named if weight.ndim == 4 and "head" not in name]
        self._momenta = [torch.zeros_like(kernel) for kernel in self._kernels]
        others = [weight for name, weight in named if weight.ndim < 4 or "head" in name]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.99))

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for kernel, momentum in zip(self._kernels, self._momenta, strict=True):
            assert kernel.grad is not None
            momentum.lerp_(kernel.grad, 0.07)
            update = kernel.grad.lerp(momentum, 0.93).flatten(1)
            update /= update.norm() + 1e-9
            # Newton-Schulz iteration orthogonalizes the update.
            for _ in range(5):
                gram = update @ update.T
                update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
            kernel -= learning_rate * (
                0.2 * update.shape[1] ** 0.5 * update.view(kernel.shape) + 0.05 * kernel
            )
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()
