"""Train the networks of one kind of crop, and write their checkpoints and ONNX files.

Samples are simulated while the networks train, on a GPU if there is one.
"""

import argparse
import itertools
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import torch
from torch import Tensor

from tools.matcher_training.crops import CropSet, generate_crops
from tools.matcher_training.models import export_onnx
from tools.matcher_training.networks import NETWORKS
from tools.matcher_training.optimizer import Optimizer
from tools.matcher_training.simulate import simulate_samples

REPORT_SECONDS = 60
# A sample is drawn in proportion to its last loss. The decay with each draw retires mislabeled ones.
MIN_PRIORITY, NEW_PRIORITY, PRIORITY_DECAY = 0.05, 1.2, 0.75


class Trainer:
    """One network, with the priority that it gives to each sample of a ring buffer."""

    def __init__(self, name: str, directory: Path, capacity: int, device: torch.device) -> None:
        self.name, self._checkpoint = name, directory / f"{name}.pt"
        self._model = NETWORKS[name].build().to(device, memory_format=torch.channels_last)
        if self._checkpoint.exists():
            self._model.load_state_dict(torch.load(self._checkpoint, device))
        self._optimizer = Optimizer(self._model)
        self.priorities = torch.zeros(capacity, device=device)
        self.losses: list[Tensor] = []

    def run_step(self, samples: Tensor, batch_size: int, learning_rate: float) -> None:
        totals = self.priorities.cumsum(0)
        positions = torch.rand(batch_size, device=samples.device) * totals[-1]
        indices = torch.searchsorted(totals, positions).clamp(max=len(totals) - 1)
        network, batch = NETWORKS[self.name], samples[indices]
        # Mirrored text cannot be read.
        loss = network.compute_loss(
            self._model, batch if network.crop_kind == "characters" else _augment_batch(batch)
        )
        self._model.zero_grad()
        loss.mean().backward()
        self._optimizer.step(learning_rate)
        self.priorities[indices] = (
            loss.detach().minimum(PRIORITY_DECAY * self.priorities[indices]).clamp(min=MIN_PRIORITY)
        )
        self.losses.append(loss.detach().mean())

    def save(self) -> None:
        torch.save(self._model.state_dict(), self._checkpoint)
        export_onnx(self._model, self._checkpoint.with_suffix(".onnx"))


def _augment_batch(batch: Tensor) -> Tensor:
    """Mirror each quarter of `batch` in its own way, and permute the colors of a quarter."""
    axes: tuple[list[int], ...] = ([], [2], [3], [2, 3])
    batch = torch.cat([part.flip(axis) for part, axis in zip(batch.chunk(4), axes, strict=True)])
    colors = torch.randperm(3).tolist()
    batch[::4] = batch[::4, [*colors, *(color + 3 for color in colors), 6]]
    return batch


def iterate_crop_sets(
    generate: Callable[[tuple[int, int]], CropSet], process_count: int
) -> Iterator[CropSet]:
    seeds = zip(itertools.repeat(time.time_ns()), itertools.count())
    with multiprocessing.get_context("spawn").Pool(process_count, cv2.setNumThreads, (1,)) as pool:
        pending = deque(pool.apply_async(generate, (next(seeds),)) for _ in range(3 * process_count))
        while True:
            pending.append(pool.apply_async(generate, (next(seeds),)))
            yield pending.popleft().get()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a directory; checkpoints in it are continued")
    parser.add_argument("networks", nargs="+", choices=list(NETWORKS), help="all of one `crop_kind`")
    parser.add_argument("--fonts", type=Path, required=True, help="has `print` and `handwriting` directories")
    parser.add_argument("--real-pairs", type=Path, required=True, help="written by `align_real_pairs`")
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--learning-rate", type=float, default=0.002)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--reuse", type=float, default=3, help="the mean number of times a sample is drawn")
    parser.add_argument("--capacity", type=int, default=100_000, help="the number of samples kept")
    parser.add_argument("--processes", type=int, default=1, help="that render pages")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    (kind,) = {NETWORKS[name].crop_kind for name in arguments.networks}
    generate = partial(generate_crops, kind, arguments.fonts, arguments.real_pairs)
    crop_sets = iterate_crop_sets(generate, arguments.processes)
    capacity, batch_size = arguments.capacity, arguments.batch_size
    trainers = [Trainer(name, arguments.output, capacity, device) for name in arguments.networks]
    samples, sample_count, step_count = torch.empty(0), 0, 0
    start = last_report = time.monotonic()
    while (remaining := 1 - (time.monotonic() - start) / arguments.seconds) > 0:
        if sample_count < (step_count + 100) * batch_size / arguments.reuse:
            new = simulate_samples(list(itertools.islice(crop_sets, arguments.processes)), device)
            samples = samples if sample_count else new.new_empty(capacity, *new.shape[1:])
            indices = (sample_count + torch.arange(len(new), device=device)) % capacity
            samples[indices] = new
            sample_count += len(new)
            for trainer in trainers:
                trainer.priorities[indices] = NEW_PRIORITY
            continue
        step_count += 1
        for trainer in trainers:
            trainer.run_step(
                samples, batch_size, arguments.learning_rate * min(step_count / 50, 1, remaining / 0.7)
            )
        if time.monotonic() > last_report + REPORT_SECONDS:
            last_report = time.monotonic()
            for trainer in trainers:
                mean_loss = torch.stack(trainer.losses).mean()
                print(f"{trainer.name}: step {step_count}, loss {mean_loss:.3f}", flush=True)
                trainer.losses.clear()
                trainer.save()
    for trainer in trainers:
        trainer.save()


if __name__ == "__main__":
    main()
