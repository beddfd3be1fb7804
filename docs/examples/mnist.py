"""Train a digit classifier on MNIST. Validation uses its 10,000 test images."""

import argparse
import sys
import time
from pathlib import Path

import mnist_data
import numpy as np
from rich.console import Console
from rich.progress import track

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L

BATCH_SIZE = 100
HEADER = "epoch  train loss  train accuracy  validation loss  validation accuracy  seconds"
ROW = "{:5}  {:10.4f}  {:14.4f}  {:15.4f}  {:19.4f}  {:7.1f}"


def mlp():
    return lk.Sequential(
        L.Flatten(), L.Linear(784, 1000), F.relu, L.Linear(1000, 1000), F.relu, L.Linear(1000, 10)
    )


def cnn():
    # Pooling before the ReLU gives the same values as after it, for a quarter of the work.
    return lk.Sequential(
        *(L.Conv2d(1, 32, 5), L.MaxPool2d(2), F.relu),
        *(L.Conv2d(32, 64, 5), L.MaxPool2d(2), F.relu),
        *(L.Flatten(), L.Linear(64 * 4 * 4, 128), F.relu, L.Linear(128, 10)),
    )


MODELS = {"mlp": mlp, "cnn": cnn}


def batches(data, order, device, description):
    """Yield images, scaled to [0, 1], and labels. On a terminal, show a progress bar."""
    images, labels = data
    console = Console(stderr=True)
    starts = range(0, len(order), BATCH_SIZE)
    if console.is_terminal:
        starts = track(starts, description, console=console, transient=True)
    for start in starts:
        picked = order[start : start + BATCH_SIZE]
        x = lk.to_device(images[picked, None], device).astype(np.float32) / 255
        yield x, lk.to_device(labels[picked].astype(np.int64), device)


def run_epoch(model, batches, optimizer=None):
    """Return the mean loss and accuracy. With an optimizer, train on the way."""
    model.train(optimizer is not None)
    total_loss = correct = count = 0
    for x, labels in batches:
        logits = model(x)
        loss = F.cross_entropy(logits, labels)
        if optimizer is not None:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        total_loss += float(loss) * len(x)
        correct += float(F.accuracy(logits, labels)) * len(x)
        count += len(x)
    return total_loss / count, correct / count


def train(args):
    lk.seed(args.seed)
    model = MODELS[args.model]()
    # As buffers, these two are saved with the weights. They are all that a resume needs to know.
    model.register_buffer("epoch", np.array(0))
    model.register_buffer("seed", np.array(args.seed))
    model.to_device(args.device)
    optimizer = lk.optimizers.Adam(model.parameters())
    if args.resume:
        lk.load(model, args.checkpoint, optimizer=optimizer)
        print(f"Resuming after epoch {int(model.epoch)}, with seed {int(model.seed)}.")

    folder = args.data or mnist_data.download(mnist_data.cache_folder())
    training, validation = mnist_data.load(folder, "train"), mnist_data.load(folder, "t10k")
    print(HEADER, flush=True)
    for epoch in range(int(model.epoch) + 1, args.epochs + 1):
        started = time.perf_counter()
        # Each epoch has its own generator, so a resumed run shuffles as an unbroken one does.
        order = np.random.default_rng([int(model.seed), epoch]).permutation(len(training[0]))
        scores = run_epoch(model, batches(training, order, args.device, "training"), optimizer)
        with lk.no_grad():
            order = np.arange(len(validation[0]))
            scores += run_epoch(model, batches(validation, order, args.device, "validating"))
        model.epoch = epoch
        if args.checkpoint:
            lk.save(model, args.checkpoint, optimizer=optimizer)
        print(ROW.format(epoch, *scores, time.perf_counter() - started), flush=True)


def parse_args(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="the four IDX files (default: download them)")
    add("--model", choices=MODELS, default="mlp", help="the network (default: mlp)")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="cuda needs CuPy (default: cpu)")
    add("--epochs", type=int, default=20, metavar="N", help="stop after epoch N (default: 20)")
    add("--seed", type=int, metavar="N", help="for the weights and the shuffling (default: 0)")
    add("--checkpoint", type=Path, metavar="FILE", help="save here after each epoch")
    add("--resume", action="store_true", help="go on from the checkpoint, given the same --model")
    args = parser.parse_args(argv)
    if args.resume and (args.checkpoint is None or args.seed is not None):
        parser.error("--resume needs --checkpoint FILE, and takes the seed from there.")
    args.seed = args.seed or 0
    if args.epochs < 1 or not 0 <= args.seed < 2**63:
        parser.error("--epochs is 1 or more, and --seed from 0 to 2**63 - 1.")
    if args.checkpoint and not args.resume:
        if args.checkpoint.exists():
            parser.error(f"{args.checkpoint} exists. Add --resume, or choose another file.")
        if not args.checkpoint.parent.is_dir():
            parser.error(f"There is no folder {args.checkpoint.parent} for the checkpoint.")
    return args


def main(argv=None):
    try:
        train(parse_args(argv))
    except (lk.LayerkitError, mnist_data.DataError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
