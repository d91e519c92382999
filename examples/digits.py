"""Trains a small network on scikit-learn's digits. The whole step, Adam included, is one compiled op."""

from __future__ import annotations

import numpy as np
from sklearn.datasets import load_digits

import megaops

Parameters = dict[str, np.ndarray]

HIDDEN, BATCH, EPOCHS, HELD_OUT = 64, 32, 30, 357
RATE, DECAY, SQUARE_DECAY = 3e-3, 0.9, 0.999


def logits_of(parameters: Parameters, images: np.ndarray) -> np.ndarray:
    hidden = np.maximum(images @ parameters["w1"] + parameters["b1"], 0)
    return hidden @ parameters["w2"] + parameters["b2"]


def cross_entropy(parameters: Parameters, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    logits = logits_of(parameters, images)
    logits = logits - megaops.stop_gradient(logits.max(axis=1, keepdims=True))
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels])


class Trainer:
    def __init__(self, rng: np.random.Generator) -> None:
        self.parameters = {
            "w1": rng.normal(0, (2 / 64) ** 0.5, (64, HIDDEN)).astype(np.float32),
            "b1": np.zeros(HIDDEN, np.float32),
            "w2": rng.normal(0, HIDDEN**-0.5, (HIDDEN, 10)).astype(np.float32),
            "b2": np.zeros(10, np.float32),
        }
        self.means = {name: np.zeros_like(value) for name, value in self.parameters.items()}
        self.squares = {name: np.zeros_like(value) for name, value in self.parameters.items()}
        self.count = 0

    @megaops.to_static
    def step(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        loss, gradients = megaops.value_and_grad(cross_entropy)(self.parameters, images, labels)
        self.count += 1
        rate = RATE * (1 - SQUARE_DECAY**self.count) ** 0.5 / (1 - DECAY**self.count)
        for name, gradient in gradients.items():
            self.means[name] += (1 - DECAY) * (gradient - self.means[name])
            self.squares[name] += (1 - SQUARE_DECAY) * (gradient * gradient - self.squares[name])
            self.parameters[name] -= rate * self.means[name] / (np.sqrt(self.squares[name]) + 1e-8)
        return loss


def train(seed: int = 0) -> tuple[Trainer, float]:
    """Returns the trainer, and its accuracy on images that it has not seen."""
    rng = np.random.default_rng(seed)
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    held_out, training = np.split(rng.permutation(len(labels)), [HELD_OUT])
    trainer = Trainer(rng)
    for _ in range(EPOCHS):
        for batch in rng.permutation(training).reshape(-1, BATCH):
            trainer.step(images[batch], labels[batch])
    predictions = logits_of(trainer.parameters, images[held_out]).argmax(axis=1)
    return trainer, float(np.mean(predictions == labels[held_out]))


def main() -> None:
    trainer, accuracy = train()
    print(f"held-out accuracy {accuracy:.1%} after {trainer.count} steps")


if __name__ == "__main__":
    main()
