"""One epoch of docs/examples/mnist.py in PyTorch, with the same loader, network and batches."""

import argparse
from pathlib import Path

import mnist_data
import torch
from torch import nn


def run_epoch(model, data, order, optimizer=None):
    images, labels = map(torch.from_numpy, data)
    correct = 0
    for picked in order.split(100):
        logits = model(images[picked].float() / 255)
        loss = nn.functional.cross_entropy(logits, labels[picked].long())
        if optimizer is not None:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        correct += (logits.argmax(1) == labels[picked]).sum().item()
    return correct / len(order)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    hidden = nn.Linear(784, 1000), nn.ReLU(), nn.Linear(1000, 1000), nn.ReLU()
    model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(1000, 10))
    optimizer = torch.optim.Adam(model.parameters())
    training, validation = mnist_data.load(folder, "train"), mnist_data.load(folder, "t10k")
    run_epoch(model, training, torch.randperm(len(training[0])), optimizer)
    with torch.no_grad():
        print(run_epoch(model, validation, torch.arange(len(validation[0]))))


if __name__ == "__main__":
    main()
