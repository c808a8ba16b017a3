"""The contrastive loss of the descriptor network: each cell must find itself in a deformed mobile image."""

import torch
from torch import Tensor
from torch.nn import functional

from tools.matcher_training.capture import displace, to_luma
from tools.matcher_training.labels import Flag
from tools.matcher_training.models import PAPER_LEVEL, UNet
from tools.matcher_training.random_fields import BatchSampler

STRIDE = 8
# `app.matching.vision.correspondences` multiplies cosine similarities by the same value.
SIMILARITY_GAIN = 16
# A cell competes with those of this many samples.
GROUP_SIZE = 4


def _sample_deformation(random: BatchSampler) -> Tensor:
    """The offset from each pixel of the deformed image to its source: foreshortening, shear and folds."""
    x, y = random.get_coordinates()
    strength = random.uniform(0.15, 1)
    matrix = strength * random.normal(0.2, 4)
    angle = strength * random.normal(0.15)
    field = torch.cat(
        [
            matrix[:, :1] * x + (matrix[:, 1:2] - angle) * y,
            (matrix[:, 2:3] + angle) * x + matrix[:, 3:] * y,
        ],
        dim=1,
    )
    for _ in range(2):
        distance = random.line_distance()
        field = field + strength * random.normal(0.22, 2) * distance.clamp(0, 40)
    return field + strength * random.uniform(0, 1.5) * random.smooth_noise(20, 2) + random.uniform(-4, 4, 2)


def _vary_contrast(random: BatchSampler, gray: Tensor) -> Tensor:
    contrast = torch.lerp(random.uniform(0.7, 1.2), random.log_uniform(0.15, 1), random.bernoulli(0.3))
    return (gray - PAPER_LEVEL) * contrast + PAPER_LEVEL + random.normal(8)


def compute_descriptor_loss(model: UNet, batch: Tensor) -> Tensor:
    count, size = len(batch), batch.shape[-1]
    side = size // STRIDE
    with batch.device:
        random = BatchSampler(count, size)
        field = _sample_deformation(random)
        standard, mobile = (
            to_luma(batch[:, :3].float()),
            displace(random, to_luma(batch[:, 3:6].float()), field),
        )
        images = torch.cat([_vary_contrast(random, image) for image in (standard, mobile)])
        axis = torch.arange(side)
        # Where each cell of the deformed image lies in the standard image, in cells.
        xs, ys = (field[:, :, ::STRIDE, ::STRIDE] / STRIDE).unbind(1)
        xs, ys = (xs + axis).flatten(1), (ys + axis[:, None]).flatten(1)
        weights = [(1 - (position[..., None] - axis).abs()).clamp(min=0) for position in (ys, xs)]
        targets = (weights[0][..., None] * weights[1][..., None, :]).flatten(2)
        own_group = torch.arange(count) % GROUP_SIZE
    edges = [
        functional.avg_pool2d((standard - standard.roll(1, axis)).abs(), STRIDE, STRIDE, 3) for axis in (2, 3)
    ]
    is_known = functional.avg_pool2d((batch[:, 6:] & int(Flag.UNKNOWN)).float(), STRIDE) == 0
    is_text = ((torch.minimum(*edges) > 3) & is_known).flatten(1).float()
    importance = (targets @ is_text[..., None])[..., 0] * (targets.sum(2) > 0.99)

    descriptors = functional.normalize(model(images), dim=1).flatten(2).transpose(1, 2)
    keys, queries = descriptors.reshape(2, count // GROUP_SIZE, -1, descriptors.shape[2])
    # Only the cells with the most text are queries, which halves the cost.
    importance, chosen = importance.topk(side * side // 3, dim=1)
    queries = queries.reshape(count, side * side, -1).take_along_dim(chosen[..., None], 1)
    logits = SIMILARITY_GAIN * queries.reshape(len(keys), -1, keys.shape[2]) @ keys.transpose(1, 2)
    own_logits = logits.view(count, -1, GROUP_SIZE, side * side).take_along_dim(
        own_group.view(-1, 1, 1, 1), 2
    )
    positive = (own_logits[:, :, 0] * targets.take_along_dim(chosen[..., None], 1)).sum(2)
    losses = logits.logsumexp(2).view(count, -1) - positive
    return (losses * importance).sum(1) / (importance.sum(1) + 10)
