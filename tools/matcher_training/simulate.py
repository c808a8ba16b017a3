"""Turns crops into training samples by simulating their capture.

Samples are uint8 of shape (7, size, size): the two normalized RGB images and their `Flag` bits.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tools.matcher_training import capture
from tools.matcher_training.crops import MARGIN_PX, CropSet
from tools.matcher_training.labels import FLAGS_CHANNEL, FONT_SIZE_CHANNEL, Flag
from tools.matcher_training.random_fields import BatchSampler

# Blur, as a fraction of the font size, up to which text is legible and from which it is illegible.
LEGIBLE_BLUR, ILLEGIBLE_BLUR = 0.13, 0.17
BACKGROUND_FRACTION = 0.07
DISPLACEMENT_RANGE_PX = (0.12, 0.9)


def _pack_samples(images: list[Tensor], flags: Tensor) -> Tensor:
    channels = [capture.normalize_lighting(255 * image).byte() for image in images]
    return torch.cat([*channels, flags], dim=1)[..., MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]


def perturb_crops(crops: Tensor) -> Tensor:
    """Samples from crops that need no simulated camera, such as those of real captures."""
    random = BatchSampler(len(crops), crops.shape[-1])
    standard, mobile = (crops[:, :6].float() / 255).split(3, dim=1)
    crumple = random.bernoulli(0.25) * random.uniform(0.2, 1)
    displacement = capture.sample_displacement(random, random.log_uniform(0.08, 0.6), crumple)
    mobile = capture.displace(random, mobile, displacement, "bicubic").clamp(0, 1)
    mobile = mobile * capture.sample_crease_shadows(random, 0.4 * crumple)
    images = [capture.perturb_real_capture(random, image) for image in (standard, mobile)]
    return _pack_samples(images, crops[:, FLAGS_CHANNEL : FLAGS_CHANNEL + 1] | int(Flag.DOUBTFUL))


def capture_crops(crops: Tensor) -> Tensor:
    """Samples from crops of generated pages, each copy scanned or photographed."""
    random = BatchSampler(len(crops), crops.shape[-1])
    distance, has_edge = capture.sample_sheet_distance(random), random.bernoulli(BACKGROUND_FRACTION)
    # Without a margin the edge cuts the text, which the other image then shows in full.
    has_margin = random.bernoulli(0.8) * has_edge
    is_blank = has_margin * (distance > -random.uniform(1, 25))
    shows_outside = [(distance + 0.5).clamp(0, 1) * has_edge * random.bernoulli(p) for p in (0.45, 0.85)]
    crumple = random.bernoulli(0.4) * random.uniform(0.1, 1)
    displacement = capture.sample_displacement(random, random.log_uniform(*DISPLACEMENT_RANGE_PX), crumple)

    images, visibilities, blurs = [], [], []
    is_unknown = shows_outside[0] * (1 - has_margin)
    for side, original in enumerate((crops[:, :6].float() / 255).split(3, dim=1)):
        background, is_sheet = capture.sample_background(random, distance, original.roll(side + 2, 0))
        # The text of a neighboring sheet cannot be told from a difference within one crop.
        is_unknown = torch.maximum(is_unknown, shows_outside[side] * is_sheet)
        scene = torch.lerp(torch.maximum(original, is_blank), background, shows_outside[side])
        if side:
            scene = capture.displace(random, scene, displacement, "bicubic").clamp(0, 1)
        is_photo, is_digital = (
            random.bernoulli(0.9 if side else 0.12),
            random.bernoulli(0.02 if side else 0.2),
        )
        captured = capture.simulate_capture(random, scene, is_photo, crumple * is_photo)
        images.append(torch.lerp(captured.image, scene, is_digital))
        visibilities.append(captured.visibility + 9 * is_digital * (captured.visibility > 0.7))
        blurs.append(captured.blur_px * (1 - is_digital))

    font_sizes = crops[:, FONT_SIZE_CHANNEL:] * (1 - is_blank)
    flags = crops[:, FLAGS_CHANNEL : FLAGS_CHANNEL + 1] * (1 - is_blank).byte()
    # A glyph that one copy lacks has no contrast there, which says nothing about its legibility.
    is_shared = flags & int(Flag.STANDARD_INK | Flag.MOBILE_INK) == 0
    visibility = capture.dilate(torch.minimum(*visibilities), 5)
    blur = torch.maximum(*blurs) / font_sizes.clamp(min=1)
    is_text, is_cut = (font_sizes > 0) & (font_sizes < 60), shows_outside[1] > 0.5
    is_illegible = is_text & ((blur > ILLEGIBLE_BLUR) | (is_shared & (visibility < 0.8)) | is_cut)
    is_doubtful = is_text & ((blur > LEGIBLE_BLUR) | (is_shared & (visibility < 1.4)) | is_cut)
    masks = {
        Flag.UNKNOWN: is_unknown > 0.5,
        Flag.ILLEGIBLE: is_illegible,
        Flag.DOUBTFUL: capture.dilate(is_doubtful.float(), 9) > 0,
    }
    for flag, mask in masks.items():
        flags |= mask.byte() * int(flag)
    return _pack_samples(images, flags)


def simulate_samples(crop_sets: Sequence[CropSet], device: torch.device) -> Tensor:
    needing_capture = np.concatenate([crops.needing_capture for crops in crop_sets])
    already_captured = np.concatenate([crops.already_captured for crops in crop_sets])
    if not len(needing_capture):
        return torch.from_numpy(already_captured).to(device)
    with device:
        return torch.cat(
            [
                capture_crops(torch.from_numpy(needing_capture).to(device)),
                perturb_crops(torch.from_numpy(already_captured).to(device)),
            ]
        )
