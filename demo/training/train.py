"""Train the model from scratch (a CUDA GPU is all but required) and save its latent weights."""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from batches import BATCH_TOKENS, ROW_SHAPES, Batches
from network import Network
from settings import SEED

MATRIX_RATE, TABLE_RATE, GAIN_RATE = 3e-3, 2e-2, 2e-3
MATRIX_DECAY, TABLE_DECAY = 0.1, 0.01
MOMENTUM = 0.95
WARMUP_STEPS = 100
EAGER_STEPS = 3  # Steps run before the step is captured as a CUDA graph.


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push the singular values of each matrix towards one by Newton-Schulz iteration."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-12)).bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.mT if tall else x


class Optimizer:
    """Muon for the ternary matrices and AdamW for the rest, safe to capture in a CUDA graph."""

    def __init__(self, network: Network) -> None:
        device = network.norm.device
        self.rates = torch.tensor([MATRIX_RATE, TABLE_RATE, GAIN_RATE], device=device)
        self.peak_rates = self.rates.clone()
        self.momenta = [(matrix, torch.zeros_like(matrix)) for matrix in network.matrices.values()]
        groups = [
            {"params": network.tables.values(), "lr": self.rates[1], "weight_decay": TABLE_DECAY},
            {"params": [*network.gains.values(), network.norm], "lr": self.rates[2], "weight_decay": 0},
        ]
        self.adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True, capturable=True)

    def schedule(self, step: int, progress: float) -> None:
        """Warm up, hold, then fall linearly to zero over the last 80% of the run."""
        factor = min((step + 1) / WARMUP_STEPS, 1.0, (1 - progress) / 0.8)
        torch.mul(self.peak_rates, factor, out=self.rates)

    @torch.no_grad()
    def step(self) -> None:
        for matrix, momentum in self.momenta:
            momentum.lerp_(matrix.grad, 1 - MOMENTUM)
            update = orthogonalize(matrix.grad.lerp(momentum, MOMENTUM))
            matrix.mul_(1 - self.rates[0] * MATRIX_DECAY)
            matrix.addcmul_(update, self.rates[0], value=-0.2 * max(matrix.shape[1:]) ** 0.5)
        self.adam.step()


def train(tokenizer: Path, output: Path, steps: int, seconds: float, workers: int, graphed: bool) -> None:
    """Train for `steps` steps, hurrying the schedule if that would take longer than `seconds`."""
    started = time.monotonic()
    torch.manual_seed(SEED)
    torch.backends.cuda.enable_cudnn_sdp(False)
    loader = DataLoader(
        Batches(tokenizer, steps),
        batch_size=None,
        collate_fn=tuple,
        num_workers=workers,
        prefetch_factor=16,
        multiprocessing_context="fork",
    )
    batches = iter(loader)
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    stream = torch.cuda.Stream() if on_gpu else None
    if stream is not None:
        torch.cuda.set_stream(stream)  # Graphs cannot be captured on the default stream.
    network = Network(ROW_SHAPES).to(device)
    optimizer = Optimizer(network)
    buffers = [
        torch.zeros(BATCH_TOKENS, dtype=dtype, device=device)
        for dtype in (torch.int64, torch.int64, torch.float32)
    ]

    def take_step() -> Tensor:
        network.zero_grad()
        loss = network(*buffers)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    graph, setup_time, done = None, 0.0, 0
    for step, batch in enumerate(batches):
        elapsed = time.monotonic() - started
        if step <= WARMUP_STEPS:
            setup_time = elapsed
        if elapsed >= seconds:
            break
        optimizer.schedule(step, max(step / steps, (elapsed - setup_time) / (seconds - setup_time)))
        for buffer, values in zip(buffers, batch, strict=True):
            buffer.copy_(torch.from_numpy(values))
        if on_gpu and graphed and step == EAGER_STEPS:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream):
                loss = take_step()
        if graph is None:
            loss = take_step()
        else:
            graph.replay()
        done = step + 1
        if done == 1 or done % 1000 == 0:
            print(f"step {done} loss {loss.item():.4f} {elapsed:.0f}s", flush=True)
    torch.save(network.cpu().state_dict(), output)
    hardware = torch.cuda.get_device_name() if on_gpu else "CPU"
    print(f"{done} steps, {done * BATCH_TOKENS} positions, {time.monotonic() - started:.0f} s on {hardware}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="tokenizer.json from vocabulary.py")
    parser.add_argument("output", type=Path, help="the checkpoint to write")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seconds", type=float, default=math.inf, help="wall-clock limit")
    parser.add_argument("--workers", type=int, default=5, help="processes that generate data")
    parser.add_argument("--no-graph", action="store_true", help="do not capture a CUDA graph")
    args = parser.parse_args()
    train(args.tokenizer, args.output, args.steps, args.seconds, args.workers, not args.no_graph)
