"""Train a layerkit network on several processes with PyTorch's DistributedDataParallel.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29500 ddp.py

Each rank takes an equal share of the batch, and PyTorch averages their gradients. Run with plain
``python``, one process takes the whole batch and arrives at the same weights.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit_torch import to_torch


def train(steps, rank, ranks):
    lk.seed(rank)  # the ranks need not start alike: DistributedDataParallel sends rank 0's weights
    module = to_torch(lk.Sequential(L.Linear(8, 32), F.tanh, L.Linear(32, 1)))
    model = DistributedDataParallel(module) if ranks > 1 else module
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    data = torch.Generator().manual_seed(0)
    for step in range(1, steps + 1):
        x = torch.randn(240, 8, generator=data)[rank::ranks]
        loss = torch.nn.functional.mse_loss(model(x), x[:, :1] * x[:, 1:2])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    return module


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--out", type=Path, help="a folder for each rank's final weights")
    args = parser.parse_args()

    rank, ranks = 0, 1
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        rank, ranks = dist.get_rank(), dist.get_world_size()
    module = train(args.steps, rank, ranks)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        torch.save(module.state_dict(), args.out / f"rank{rank}.pt")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
