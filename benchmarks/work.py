"""The least work that each workload with a target needs: its products, or its passes over memory."""

import itertools
import math


def perceptron(batch: int, *widths: int) -> int:
    """Each layer has a product forward and two backward, but the first needs no gradient for its input."""
    products = [2 * batch * a * b for a, b in itertools.pairwise(widths)]
    return 3 * sum(products) - products[0]


FLOPS = {
    "mlp-tiny": perceptron(32, 2, 16, 16, 2),
    "mlp-digits": perceptron(32, 64, 64, 10),
    "mlp-mnist": perceptron(64, 784, 128, 10),
    "mlp-wide": perceptron(256, 784, 512, 512, 10),
    "cnn": 2 * 64 * (2 * 28 * 28 * 9 * 16 + 3 * 14 * 14 * 9 * 16 * 32 + 3 * 7 * 7 * 32 * 10),
    "rnn": 6 * 32 * 16 * 64 * (64 + 64 + 65),
    "gpt": 6 * 12 * 64 * (4 * (12 * 128 * 128 + 64 * 128) + 128 * 65),
}

# How often an op reads or writes an f32 array of its input's shape, forward plus backward.
PASSES = {
    "relu": 5,
    "sigmoid": 5,
    "log_softmax": 5,
    "cross_entropy": 3,
    "dense_cross_entropy": 5,
    "smoothed_cross_entropy": 3,
    "weighted_nll_loss": 1,
    "binary_loss": 5,
    "confusion_matrix": 4,
}


def bytes_moved(name: str) -> int:
    """For a name such as op/relu/64x128; else 0."""
    kind, _, rest = name.partition("/")
    op, _, shape = rest.partition("/")
    return 4 * PASSES[op] * math.prod(map(int, shape.split("x"))) if kind == "op" and op in PASSES else 0
