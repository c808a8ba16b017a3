"""Each network's architecture and loss. `app.matching.vision.networks` documents the outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from tools.matcher_training.capture import dilate
from tools.matcher_training.character_crops import CLASS_COUNT, UNLABELED
from tools.matcher_training.crops import CropKind
from tools.matcher_training.descriptor_loss import compute_descriptor_loss
from tools.matcher_training.labels import Flag
from tools.matcher_training.models import UNet
from tools.matcher_training.residuals import ContrastNormalization, ResidualFeatures


@dataclass(frozen=True)
class Network:
    build: Callable[[], UNet]
    crop_kind: CropKind
    # Maps the model and a batch of samples to the loss of each sample.
    compute_loss: Callable[[UNet, Tensor], Tensor]


def _run_model(model: UNet, batch: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs, and the (count, 1, size, size) flags."""
    return model(batch[:, :6].contiguous(memory_format=torch.channels_last)), batch[:, 6:]


def _get_cells(flags: Tensor, flag: int, outputs: Tensor) -> Tensor:
    """1 for each cell of `outputs` in which some pixel has a bit of `flag`."""
    stride = flags.shape[-1] // outputs.shape[-1]
    return (functional.avg_pool2d((flags & int(flag)).float(), stride) > 0).float()


def _compute_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """(count, cells)"""
    return (functional.binary_cross_entropy_with_logits(logits, targets, reduction="none") * weights).flatten(
        1
    )


def _compute_legibility_loss(logits: Tensor, flags: Tensor, known: Tensor) -> Tensor:
    is_illegible = _get_cells(flags, Flag.ILLEGIBLE, logits)
    is_labeled = torch.maximum(is_illegible, 1 - _get_cells(flags, Flag.DOUBTFUL, logits))
    return _compute_cross_entropy(logits, is_illegible, is_labeled * known).mean(1)


def _compute_detection_loss(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """A page fails on its highest cell, so the highest negative and positive cells count extra.

    Cells next to a positive one are ignored.
    """
    is_negative, is_positive = known * (1 - dilate(targets, 3)), known * targets
    dense = _compute_cross_entropy(logits, targets, is_positive + is_negative)
    highest_negatives = (dense * is_negative.flatten(1)).topk(3).values.mean(1)
    local_peaks = dilate(logits - 30 * (1 - is_positive), 5)
    missed = _compute_cross_entropy(local_peaks, targets, is_positive).amax(1)
    return 5 * dense.mean(1) + 0.3 * highest_negatives + 0.2 * missed


def compute_verifier_loss(model: UNet, batch: Tensor) -> Tensor:
    outputs, flags = _run_model(model, batch)
    known = 1 - _get_cells(flags, Flag.UNKNOWN, outputs)
    sides = torch.cat(
        [_get_cells(flags, flag, outputs) for flag in (Flag.STANDARD_INK, Flag.MOBILE_INK)], dim=1
    )
    is_different = sides.amax(1, keepdim=True)
    side_weights = known * is_different * (1 - dilate(sides, 3) + sides)
    return (
        _compute_detection_loss(outputs[:, :1], is_different, known)
        + 6 * _compute_cross_entropy(outputs[:, 1:3], sides, side_weights).mean(1)
        + 2 * _compute_legibility_loss(outputs[:, 3:], flags, known)
    )


def compute_screening_loss(model: UNet, batch: Tensor) -> Tensor:
    outputs, flags = _run_model(model, batch)
    known = 1 - _get_cells(flags, Flag.UNKNOWN, outputs)
    is_different = _get_cells(flags, Flag.STANDARD_INK | Flag.MOBILE_INK, outputs)
    legibility_loss = _compute_legibility_loss(outputs[:, 1:], flags, known)
    return _compute_detection_loss(outputs[:, :1], is_different, known) + 2 * legibility_loss


def compute_stamp_loss(model: UNet, batch: Tensor) -> Tensor:
    outputs, flags = _run_model(model, batch)
    targets = torch.cat(
        [_get_cells(flags, flag, outputs) for flag in (Flag.STAMP, Flag.LABEL, Flag.HANDWRITING)], dim=1
    )
    is_other_ink = _get_cells(flags, Flag.STANDARD_INK, outputs) * (1 - targets[:, :2].amax(1, keepdim=True))
    return 10 * _compute_cross_entropy(
        outputs, targets, 1 + 3 * torch.maximum(is_other_ink, targets[:, 2:])
    ).mean(1)


def compute_reader_loss(model: UNet, batch: Tensor) -> Tensor:
    outputs = model(batch[:, :1])
    classes, nearness = batch[:, 2, 2::4, 2::4].long(), batch[:, 3, 2::4, 2::4] / 255
    weights = 0.03 + nearness**2
    if (is_real := classes[:, 0, 0] == UNLABELED).any():
        with torch.no_grad():
            labels = model.eval()(batch[is_real, 1:2])
        model.train()
        confidence, classes[is_real] = labels[:, 1:].softmax(1).max(1)
        nearness[is_real] = labels[:, 0].sigmoid()
        weights[is_real] = (0.03 + nearness[is_real] ** 2) * (confidence > 0.8)
    # The border of a crop cuts characters.
    class_loss = (weights * functional.cross_entropy(outputs[:, 1:], classes, reduction="none"))[
        :, 1:-1, 1:-1
    ]
    center_loss = (outputs[:, 0].sigmoid() - nearness).square().flatten(1)
    return 5 * (class_loss.flatten(1).mean(1) + center_loss.mean(1))


NETWORKS = {
    "verifier": Network(
        partial(UNet, [24, 40, 56], [0, 2, 2], 1, 4, preprocessing=ResidualFeatures),
        "glyphs",
        compute_verifier_loss,
    ),
    "screening": Network(partial(UNet, [16, 24, 32], [0, 1, 2], 2, 2), "glyphs", compute_screening_loss),
    "stamps": Network(partial(UNet, [16, 24, 40, 48], [0, 1, 1, 2], 0, 3), "stamps", compute_stamp_loss),
    "reader": Network(
        partial(UNet, [16, 48, 64], [0, 2, 2], 1, 1 + CLASS_COUNT, 1, ContrastNormalization),
        "characters",
        compute_reader_loss,
    ),
    "descriptors": Network(partial(UNet, [8, 16, 40], [0, 1, 2], 2, 40, 1), "words", compute_descriptor_loss),
}
