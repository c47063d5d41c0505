"""Activations, losses, linear, optimizers, schedules and clipping. core_test.cpp checks them."""

import math

import torch
import torch.nn.functional as F
from fixture import recording
from torch import nn, optim, rand, randint, randn
from torch.optim import lr_scheduler

REDUCTIONS = ("none", "sum", "mean")


def activations(record):
    x = torch.tensor([-30, -6, -1.5, -0.3, 1e-3, 0.8, 2.5, 30])
    for name in ("relu", "sigmoid", "tanh", "silu"):
        record.function(name, lambda x, name=name: getattr(F, name)(x), x=x)
    for approximate in ("none", "tanh"):
        record.function("gelu", lambda x, approximate: F.gelu(x, approximate=approximate), x=x, approximate=approximate)
    for beta in (1.0, 0.4, 3.0):
        # reel has no threshold, above which PyTorch returns x.
        record.function("softplus", lambda x, beta: F.softplus(x, beta, threshold=200), x=x, beta=beta)
    for slope in (0.01, 0.3, -2.0):
        record.function("leaky_relu", lambda x, slope: F.leaky_relu(x, slope), x=x, slope=slope)
    for alpha in (1.0, 0.2):
        record.function("elu", lambda x, alpha: F.elu(x, alpha), x=x, alpha=alpha)
    for axis in (0, 1, -1):
        record.function("softmax", lambda x, axis: F.softmax(x, axis), x=3 * randn(2, 3, 2), axis=axis)
        record.function("log_softmax", lambda x, axis: F.log_softmax(x, axis), x=3 * randn(2, 3, 2), axis=axis)


def class_loss(per_position, divisor):
    """Adds reel's `axis` and `mask` to a loss that wants its classes on axis 1."""

    def loss(x, target, reduction, axis=None, mask=None, **options):
        if axis is not None:
            x, target = x.movedim(axis, 1), target.movedim(axis, 1) if target.is_floating_point() else target
        if mask is None:
            return per_position(x, target, reduction=reduction, **options)
        losses = per_position(x, target, reduction="none", **options) * mask
        return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / divisor(target, mask, **options)}[reduction]

    return loss


def kept_weight(target, mask, weight, **_):
    return (weight[target] * mask).sum()


def kept_count(target, mask, **_):
    return mask.sum()


def from_probabilities(x, target, **options):
    """PyTorch has no such loss. It is that of the logarithms, once the softmax's division by their sum is undone."""
    weight, smoothing = options.get("weight", torch.ones(x.size(1))), options.get("label_smoothing", 0)
    smoothed = (target * (1 - smoothing) + smoothing / x.size(1)).movedim(1, -1)
    losses = F.cross_entropy(x.log(), target, **(options | {"reduction": "none"}))
    losses = losses - (smoothed * weight).sum(-1) * x.sum(1).log()
    return {"none": losses, "sum": losses.sum(), "mean": losses.mean()}[options["reduction"]]


def class_losses(record):
    weight, mask = rand(3) + 0.5, torch.tensor([True, False, True, True])
    labels, smoothing = torch.tensor([2, 0, 1, 2]), {"label_smoothing": 0.2}
    by_index = [
        ((3,), torch.tensor(1), {"weight": weight}),
        ((4, 3), labels, {}),
        ((4, 3), labels, {"weight": weight, "ignore_index": 2}),
        ((4, 3), torch.tensor([1, -100, 0, 2]), {}),
        ((4, 3), labels, {"weight": weight, "mask": mask}),
        ((2, 3, 2), randint(3, (2, 2)), {"weight": weight}),
        ((2, 2, 3), randint(3, (2, 2)), {"axis": -1}),
    ]
    smoothed = [((4, 3), labels, smoothing), ((4, 3), labels, {"weight": weight, "ignore_index": 0} | smoothing)]
    dense = [
        ((4, 3), rand(4, 3), {}),
        ((4, 3), rand(4, 3), {"weight": weight, "mask": mask} | smoothing),
        ((2, 3, 2), rand(2, 3, 2), {"weight": weight, "axis": 1}),
    ]
    for name, loss, draw, variants in [
        ("nll_loss", class_loss(F.nll_loss, kept_weight), randn, by_index),
        ("cross_entropy", class_loss(F.cross_entropy, kept_weight), randn, by_index + smoothed),
        ("cross_entropy", class_loss(F.cross_entropy, kept_count), randn, dense),
        ("cross_entropy_from_probs", class_loss(from_probabilities, kept_count), rand, dense),
    ]:
        for shape, target, options in variants:
            for reduction in REDUCTIONS:
                record.function(name, loss, ["weight"], x=draw(shape), target=target, reduction=reduction, **options)


def elementwise_losses(record):
    shape = (2, 3)
    logit_options = [{}, {"pos_weight": 3 * rand(3)}, {"weight": rand(2, 1), "pos_weight": 3 * rand(1)}]
    for name, draw, variants in [
        ("binary_cross_entropy_with_logits", randn, logit_options),
        ("binary_cross_entropy", rand, [{}, {"weight": rand(3)}]),
        ("mse_loss", randn, [{}]),
        ("l1_loss", randn, [{}]),
        ("huber_loss", randn, [{}, {"delta": 0.4}]),
        ("kl_div", randn, [{}, {"log_target": True}]),
    ]:

        def loss(x, target, name=name, **options):
            return getattr(F, name)(x, target, **options)

        for options in variants:
            for reduction in REDUCTIONS + (("batchmean",) if name == "kl_div" else ()):
                inputs = {"x": draw(shape), "target": rand(shape), "reduction": reduction}
                record.function(name, loss, ["weight", "pos_weight"], **inputs, **options)


def linear(record):
    for shape, bias in [((3,), True), ((4, 3), True), ((4, 3), False), ((2, 2, 3), True)]:
        layer = nn.Linear(3, 2, bias)
        record.module("Linear", layer, lambda x, bias, layer=layer: layer(x), x=randn(shape), bias=bias)


def perceptron():
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))


def train(record, name, net, optimizer, /, schedule=None, clip=None, parts=1, **options):
    x, y = randn(6, 2), randint(2, (6,))

    def step(_):
        optimizer.zero_grad()
        losses = [F.cross_entropy(net(xs), ys) / parts for xs, ys in zip(x.chunk(parts), y.chunk(parts), strict=True)]
        for loss in losses:
            loss.backward()
        norm = clip(net.parameters()) if clip else None
        optimizer.step()
        if schedule:
            schedule.step()
        return sum(losses) if norm is None else norm

    record.training(name, net, step, x=x, y=y, **options)


def optimizers(record):
    decay = {"weight_decay": 0.1}
    adam = {"lr": 0.05, "betas": (0.8, 0.9), "eps": 1e-3} | decay
    for name, variants in {
        "SGD": [{}, {"lr": 0.1} | decay, {"lr": 0.1, "momentum": 0.9}, {"momentum": 0.5, "nesterov": True} | decay],
        "Adam": [{}, adam],
        "AdamW": [{}, adam],
        "RMSprop": [{}, {"lr": 0.02, "alpha": 0.8, "eps": 1e-3, "momentum": 0.5} | decay],
        "Adadelta": [{}, {"lr": 0.5, "rho": 0.7, "eps": 1e-3} | decay],
    }.items():
        for options in variants:
            net = perceptron()
            betas = dict(zip(("beta1", "beta2"), options.get("betas", ()), strict=False))
            train(record, name, net, getattr(optim, name)(net.parameters(), **options), **options, **betas)


def two_groups(net):
    first, second = {"params": net[0].parameters()}, {"params": net[2].parameters(), "lr": 0.01, "weight_decay": 0}
    return optim.AdamW([first, second], lr=0.1, weight_decay=0.2)


def warm_cosine(optimizer):
    warmup = lr_scheduler.LinearLR(optimizer, start_factor=1 / 5, total_iters=4)
    return lr_scheduler.SequentialLR(optimizer, [warmup, lr_scheduler.CosineAnnealingLR(optimizer, 16, 1e-3)], [4])


def schedules(record):
    for name, make in {
        "StepLR": lambda optimizer: lr_scheduler.StepLR(optimizer, 6, gamma=0.5),
        "CosineAnnealingLR": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 15),
        "warmup": warm_cosine,
        "LinearLR": lr_scheduler.LinearLR,
        "LambdaLR": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: 1 / math.sqrt(step + 1)),
    }.items():
        net = perceptron()
        optimizer = two_groups(net)
        train(record, name, net, optimizer, schedule=make(optimizer))


def training_loops(record):
    for name, options in {
        "clip_grad_norm_": {"clip": lambda parameters: nn.utils.clip_grad_norm_(parameters, 0.15)},
        "clip_grad_value_": {"clip": lambda parameters: nn.utils.clip_grad_value_(parameters, 0.03)},
        "accumulation": {"parts": 3},
    }.items():
        net = perceptron()
        train(record, name, net, optim.SGD(net.parameters(), lr=0.3), **options)

    net = perceptron()
    net[0].weight.requires_grad_(False)
    train(record, "frozen", net, optim.AdamW(net.parameters(), lr=0.1))

    net = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2, bias=False))
    net[2].weight = net[0].weight
    train(record, "shared", net, optim.AdamW(net.parameters(), lr=0.1))


with recording(__file__) as recorder:
    for part in (activations, class_losses, elementwise_losses, linear, optimizers, schedules, training_loops):
        part(recorder)
