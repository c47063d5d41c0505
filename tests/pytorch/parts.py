"""Group norm, resizing, unit vectors, distributions and ReduceLROnPlateau. parts_test.cpp checks them."""

import torch
import torch.nn.functional as F
from fixture import recording
from torch import nn, optim, rand, randint, randn
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence


def norms(record):
    for groups, shape, affine in ((2, (2, 4, 2, 3), True), (1, (3, 4), True), (4, (2, 4, 3), False)):
        layer = nn.GroupNorm(groups, 4, affine=affine)
        for parameter in layer.parameters():
            nn.init.normal_(parameter)
        record.module(
            "GroupNorm", layer, lambda x, layer=layer, **_: layer(x), x=randn(shape), groups=groups, affine=affine
        )
    for axis, eps in ((1, 1e-12), (0, 1e-12), (-1, 1.5)):
        record.function(
            "normalize", lambda x, axis, eps: F.normalize(x, 2, axis, eps), x=randn(2, 3, 2), axis=axis, eps=eps
        )
    for a, b, axis in (((2, 3), (2, 3), 1), ((2, 1, 3), (4, 3), -1), ((2, 3), (2, 1), 1), ((3,), (2, 3), 0)):
        record.function(
            "cosine_similarity", lambda a, b, axis: F.cosine_similarity(a, b, axis), a=randn(a), b=randn(b), axis=axis
        )


def resizing(record):
    sizes = [{"size": size} for size in ((7, 6), (2, 3), (1, 1), (3, 8))]
    factors = [{"scale_factor": factor} for factor in (2.0, 1.7, 0.5, 0.7)]
    for amount in sizes + factors:
        for mode, corners in (("nearest", None), ("bilinear", False), ("bilinear", True)):
            x = randn(1, 2, 4, 5)
            record.function(
                "interpolate",
                lambda x, **options: F.interpolate(x, **options),
                x=x,
                mode=mode,
                align_corners=corners,
                **amount,
            )


def distributions(record):
    def measures(p, q, value):
        return p.log_prob(value), p.entropy(), kl_divergence(p, q)

    record.function(
        "Normal",
        lambda mean, stddev, q_mean, q_stddev, value: measures(Normal(mean, stddev), Normal(q_mean, q_stddev), value),
        mean=randn(2, 3),
        stddev=rand(3) + 0.2,
        q_mean=randn(3),
        q_stddev=rand(2, 1) + 0.2,
        value=randn(2, 2, 3),
    )
    for kind, value in (
        (Categorical, randint(3, (2,))),
        (Categorical, randint(3, (4, 1))),
        (Bernoulli, rand(2, 2, 3).round()),
    ):
        record.function(
            kind.__name__,
            lambda p, q, value, kind=kind: measures(kind(logits=p), kind(logits=q), value),
            constant=("value",),
            p=3 * randn(2, 3),
            q=3 * randn(2, 3),
            value=value,
        )


def plateaus(record):
    def rates(metrics, **options):
        optimizer = optim.SGD([nn.Parameter(randn(1))], lr=1)
        schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, **options)
        seen = []
        for metric in metrics.tolist():
            schedule.step(metric)
            seen.append(optimizer.param_groups[0]["lr"])
        # The recorder wants a result with a gradient.
        return torch.tensor(seen) * metrics

    for options in (
        {},
        {"patience": 1, "factor": 0.5, "cooldown": 2},
        {"patience": 0, "factor": 0.5, "min_lr": 0.01},
        {"patience": 2, "factor": 0.7, "threshold": 0.2},
        {"patience": 1, "factor": 0.7, "threshold": 0.1, "mode": "max"},
    ):
        falling = 1 + 4 * 0.7 ** torch.arange(40) + 0.3 * rand(40)
        record.function("ReduceLROnPlateau", rates, metrics=6 - falling if "mode" in options else falling, **options)


with recording(__file__) as recorder:
    for part in (norms, resizing, distributions, plateaus):
        part(recorder)
