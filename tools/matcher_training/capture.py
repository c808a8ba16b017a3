"""Simulated paper, lighting, cameras and scanners, applied to batches of RGB images between 0 and 1."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tools.matcher_training.random_fields import BatchSampler


@dataclass(frozen=True)
class Capture:
    image: Tensor
    # The standard deviation of the total blur in pixels, at each pixel.
    blur_px: Tensor
    # The local contrast that remains of the print, as a multiple of the least visible contrast.
    visibility: Tensor


def to_luma(image: Tensor) -> Tensor:
    return 0.299 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]


def dilate(image: Tensor, size: int) -> Tensor:
    """On a CPU, max pooling is several times faster with the channels last."""
    images = image.reshape(1, -1, *image.shape[2:]).contiguous(memory_format=torch.channels_last)
    return functional.max_pool2d(images, size, 1, size // 2).contiguous().view(image.shape)


def normalize_lighting(image: Tensor) -> Tensor:
    """The same operation as `app.matching.vision.images.normalize_lighting`, on values from 0 to 255."""
    white = dilate(functional.avg_pool2d(image, 4), 9)
    white = functional.avg_pool2d(white, 5, 1, 2, count_include_pad=False)
    white = functional.interpolate(white, scale_factor=4, mode="bilinear")
    return (220 * image / (white + 24)).clamp(0, 255).round()


def sample_displacement(random: BatchSampler, amplitude_px: Tensor, crumple: Tensor) -> Tensor:
    """A two-channel field: an offset, a smooth bend, a fold and, by `crumple`, creases."""
    field = random.normal(0.7, 2) + random.uniform(0, 0.7) * random.smooth_noise(70, 2)
    field = field + random.bernoulli(0.4) * random.normal(0.02, 2) * random.line_distance().clamp(0, 90)
    creases = random.smooth_noise(26).abs() * random.normal(0.3, 2) + 0.12 * random.smooth_noise(14, 2)
    creases = creases * random.log_uniform(0.8, 3)
    return amplitude_px * field + crumple * amplitude_px.clamp(1.5, 4.5) * creases


def displace(random: BatchSampler, image: Tensor, displacement: Tensor, mode: str = "bilinear") -> Tensor:
    x, y = random.get_coordinates()
    return random.resample(image, x + displacement[:, :1], y + displacement[:, 1:], mode)


def sample_sheet_distance(random: BatchSampler) -> Tensor:
    """Signed distance in pixels to the outline of a sheet that covers the center; negative inside."""
    x, y = random.get_coordinates()
    angle = random.normal(0.03) + random.bernoulli(0.2) * random.normal(0.3)
    x, y = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    extents = random.size * random.uniform(0.12, 0.8, 4)
    sides = torch.cat([x, -x, y, -y], dim=1) - extents
    return sides.amax(1, keepdim=True) + random.uniform(0, 1.2) * random.smooth_noise(30)


def sample_background(
    random: BatchSampler, sheet_distance: Tensor, other_pages: Tensor
) -> tuple[Tensor, Tensor]:
    """A desk, a scanner bed or a neighboring sheet, and per sample whether it is the last of these."""
    color = random.uniform(0.03, 1) * (
        1 - random.uniform(0, 0.8) * random.uniform(0, 1, 3) * random.bernoulli(0.6)
    )
    x, y = random.get_coordinates()
    grain = random.resample(
        random.smooth_noise(2.5), x * random.log_uniform(0.03, 1), y * random.log_uniform(0.03, 1)
    )
    blotches = random.smooth_noise(16)
    texture = random.log_uniform(0.01, 0.3) * grain + random.log_uniform(0.01, 0.3) * (3 * blotches).tanh()
    joint = random.bernoulli(0.3) * 0.7 * (1.5 - random.line_distance().abs()).clamp(0, 1)
    desk = color * (1 + random.bernoulli(0.85) * texture) * (1 - joint)
    is_sheet = random.bernoulli(0.25)
    background = torch.lerp(desk, other_pages * random.uniform(0.75, 1), is_sheet)
    shadow = random.uniform(0.15, 0.6) * torch.exp(-sheet_distance.clamp(min=0) / random.log_uniform(0.7, 4))
    return (background * (1 - shadow)).clamp(0, 1), is_sheet


def _add_wear(random: BatchSampler, image: Tensor) -> Tensor:
    """Show-through, halftone grain, uneven toner and the line of an old fold."""
    back = random.blur(image.roll(1, 0).flip(3), random.uniform(0.7, 2))
    image = image * (1 - random.bernoulli(0.2) * random.uniform(0.02, 0.2) * (1 - back))
    grain = random.smooth_noise(1.6) * random.log_uniform(0.02, 0.5)
    image = image + grain * image * (1 - image)
    line = (1 - random.line_distance().abs() / random.uniform(0.8, 2.5)).clamp(min=0) * random.bernoulli(0.2)
    image = image * (1 - line * random.uniform(0.05, 0.35) * (1 + 0.4 * random.smooth_noise(12)))
    return (image + random.bernoulli(0.3) * 0.6 * line * (1 - image)).clamp(0, 1)


def sample_crease_shadows(random: BatchSampler, probability: Tensor) -> Tensor:
    """The transmission of curved wedges of shadow, which deep creases cast and which resemble pen strokes."""
    transmission = torch.ones(random.count, 3, 1, 1)
    color = random.uniform(0.7, 1) ** torch.arange(3).view(1, 3, 1, 1)
    for _ in range(3):
        across = random.line_distance() + random.log_uniform(0.3, 9) * random.smooth_noise(40)
        half_width = (random.uniform(1.5, 7) * (random.smooth_noise(55) + 0.3)).clamp(min=0)
        sharp, soft = random.uniform(0.3, 0.9), random.log_uniform(0.5, 5)
        wedge = torch.sigmoid((half_width + across) / sharp) * torch.sigmoid((half_width - across) / soft)
        depth = (random.uniform() < probability) * random.uniform(0.2, 0.9) * color**0.3
        transmission = transmission * (1 - depth * wedge * half_width.clamp(max=1))
    return transmission


def _sample_shading(random: BatchSampler, crumple: Tensor) -> Tensor:
    shading = 1 + random.uniform(0, 0.08) * random.smooth_noise(60)
    for period_px in (50, 22, 10):
        # The slope of a ridged surface is discontinuous along each ridge, like that of crumpled paper.
        ridges = random.smooth_noise(period_px, 3)
        sharpness = random.log_uniform(0.3, 2) * period_px
        facets = (ridges[:, :1] * sharpness).tanh() * (ridges[:, 1:2] + 0.5).clamp(0, 2)
        valleys = torch.exp(-ridges[:, 2:].abs() * sharpness / 2) * (ridges[:, 1:2] - 0.3).clamp(0, 1)
        shading = shading * torch.exp(
            crumple * (random.uniform(0, 0.22) * facets - random.uniform(0, 0.4) * valleys)
        )
    for probability in (0.3, 0.15):
        edge = random.line_distance() + random.log_uniform(0.3, 25) * random.smooth_noise(50)
        depth = random.bernoulli(probability) * random.uniform(0.1, 0.75) * random.uniform(0.85, 1.1, 3)
        shading = shading * (1 - depth * torch.sigmoid(edge / random.log_uniform(0.4, 12)))
    return shading * sample_crease_shadows(random, 0.4 * crumple)


def _compress(image: Tensor, step: Tensor) -> Tensor:
    """Quantize 8 by 8 DCT blocks as JPEG does, with `step` as the step of the lowest frequency."""
    index = torch.arange(8)
    basis = torch.cos(math.pi * index[:, None] * (index + 0.5) / 8)
    block_count = image.shape[-1] // 8
    basis = torch.kron(torch.eye(block_count), basis / basis.norm(dim=1, keepdim=True))
    frequency = index.repeat(block_count)
    steps = step * (1 + 0.1 * (frequency + frequency[:, None]) ** 1.7)
    return basis.T @ ((basis @ image @ basis.T / steps).round() * steps) @ basis


def _develop(random: BatchSampler, image: Tensor, scale: Tensor, noise: Tensor, is_photo: Tensor) -> Tensor:
    """Sample at `scale` of the resolution, add noise, denoise, sharpen, compress and scale back."""
    x, y = random.get_coordinates()
    image = random.resample(image, x / scale, y / scale)
    luma = to_luma(image)
    chroma = random.blur(image - luma + noise * random.white_noise(3), random.uniform(0.8, 1.8))
    luma = luma + noise * random.blur(random.white_noise(), random.uniform(0, 0.9))
    smooth = random.blur(luma, random.uniform(0.8, 2.2))
    detail = luma - smooth
    detail = detail - detail.clamp(-1.5 * noise, 1.5 * noise) * random.bernoulli(0.4) * is_photo
    detail = detail * (1 + random.bernoulli(0.55) * random.uniform(0, 1.8))
    luma = torch.minimum(smooth + detail, dilate(luma, 5) * random.uniform(1, 1.2))
    luma = _compress(luma, random.log_uniform(0.004, 0.06))
    return random.resample(luma + chroma, x * scale, y * scale, "bicubic")


def simulate_capture(random: BatchSampler, image: Tensor, is_photo: Tensor, crumple: Tensor) -> Capture:
    """Photograph each image where `is_photo` is 1, otherwise scan it."""
    is_gray = torch.maximum(random.bernoulli(0.12), random.bernoulli(0.3) * (1 - is_photo))
    image = torch.lerp(image, to_luma(image), torch.maximum(is_gray, random.uniform(0, 0.5) * is_photo))
    ink = 1 - _add_wear(random, image)
    sheen = is_photo * random.log_uniform(0.015, 0.15) * (1 + 2 * crumple) * (0.5 + random.smooth_noise(25))
    glare = is_photo * random.bernoulli(0.05) * torch.sigmoid(3 * random.smooth_noise(45) - 1) * 1.15
    # Toner reflects a lamp as a bright speckle.
    speckle = (0.4 + 0.3 * random.smooth_noise(60)) * (1 + random.uniform(0, 0.5) * random.smooth_noise(2))
    sheen = sheen + is_photo * random.bernoulli(0.07) * random.uniform(0.5, 1.8) * speckle
    depth = 1 - 0.7 * random.uniform() ** 3
    transmission = depth * (1 - sheen.clamp(0, 0.9)) * (1 - glare).clamp(min=0)
    paper = 1 - random.bernoulli(0.3) * random.uniform(0, 0.15, 3)
    image = (1 - ink * transmission) * paper * torch.lerp(paper, _sample_shading(random, crumple), is_photo)
    finger_distance = random.line_distance().abs() - 45 + random.line_distance().clamp(min=0) ** 2 / 60
    finger = is_photo * random.bernoulli(0.025) * torch.sigmoid(-finger_distance)
    skin = random.uniform(0.3, 0.9) * (1 - torch.arange(3).view(1, 3, 1, 1) * random.uniform(0.1, 0.22))
    image = torch.lerp(image, skin * (1 + 0.06 * random.smooth_noise(10)), finger)

    sigma = torch.lerp(random.uniform(0.2, 0.9), random.log_uniform(0.4, 1.5), is_photo)
    sigma = sigma + random.bernoulli(0.07) * random.uniform(0, 3) * (0.3 + 0.7 * is_photo)
    motion = is_photo * random.bernoulli(0.35) * random.normal(1.8, 2)
    # Bold or thin strokes: the optics blur linear light, and printers spread toner.
    gamma = (random.normal(0.45) - 0.2).exp()
    image = random.blur(image.clamp(0.004, 2) ** gamma, sigma, motion).clamp(min=1e-5) ** (1 / gamma)
    image = image ** (random.normal(0.25) + 0.15 * is_photo).exp()
    cast = 1 - is_photo * random.log_uniform(0.05, 0.9) * random.uniform(0, 1, 3)
    exposure = torch.lerp(random.uniform(0.88, 1.15), random.uniform(0.3, 1.15), is_photo)
    image = (image * exposure * cast / cast.amax(1, keepdim=True)).clamp(max=1)

    scale = (random.uniform(0.42, 1.15) + (1 - is_photo) * random.uniform(0.1, 1.2)).clamp(max=1)
    noise = random.log_uniform(0.002, 0.03) * exposure
    is_binary = (1 - is_photo) * random.bernoulli(0.12)
    threshold = 1 - depth * random.uniform(0.2, 0.5)
    normalized = to_luma(image / (exposure * paper**2).clamp(max=1)) + noise * random.white_noise()
    # A fax also breaks thin strokes.
    normalized = normalized + random.uniform(0, 0.35) * random.smooth_noise(2) * (1 - normalized).clamp(min=0)
    binary = torch.sigmoid((normalized - threshold) * 30)
    image = _develop(random, torch.lerp(image, binary, is_binary), scale, noise * (1 - is_binary), is_photo)
    image = torch.lerp(image, to_luma(image), is_gray).clamp(0, 1)

    blur_px = (sigma**2 + (motion**2).sum(1, keepdim=True) / 16 + (0.5 / scale) ** 2).sqrt()
    ink = random.blur(ink, blur_px)
    contrast = (dilate(ink, 7) + dilate(-ink, 7)).amax(1, keepdim=True) * transmission * (1 - finger)
    least_contrast = torch.lerp(0.03 + 2.5 * noise / exposure, 1 - threshold, is_binary)
    return Capture(image, blur_px, contrast / least_contrast)


def perturb_real_capture(random: BatchSampler, image: Tensor) -> Tensor:
    """Mild changes of color, tone, sharpness and noise for an image that is already a real capture."""
    image = image.clamp(0.004, 1) ** random.normal(0.25).exp() * (1 - random.uniform(0, 0.25, 3))
    image = random.blur(image, random.bernoulli(0.3) * random.uniform(0, 0.9))
    image = image + random.log_uniform(0.001, 0.015) * random.white_noise()
    return torch.lerp(image, to_luma(image), random.bernoulli(0.12)).clamp(0, 1)
