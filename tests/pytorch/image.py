"""Convolution, pooling and batch normalisation, for image_test.cpp."""

import torch
from fixture import recording
from torch import nn, randn


def layer(record, kind, shape, *sizes, **options):
    module = kind(*sizes, **options)
    record.module(kind.__name__, module, lambda x, **_: module(x), x=randn(shape), sizes=sizes or None, **options)


def convolutions(record):
    layer(record, nn.Conv1d, (2, 2, 7), 2, 3, kernel_size=3)
    layer(record, nn.Conv1d, (4, 9), 4, 2, kernel_size=2, stride=2, padding=3, dilation=4, groups=2, bias=False)
    for shape, out, options in [
        ((2, 2, 5, 4), 3, {"kernel_size": 3}),
        ((2, 4, 4), 2, {"kernel_size": 3, "padding": 1, "bias": False}),
        ((1, 2, 7, 6), 3, {"kernel_size": (3, 2), "stride": (2, 3), "padding": (0, 2)}),
        ((1, 4, 6, 5), 6, {"kernel_size": (2, 3), "dilation": (3, 2), "padding": 1, "groups": 2}),
        ((2, 3, 5, 5), 3, {"kernel_size": 3, "stride": 2, "padding": 1, "groups": 3}),
        ((1, 2, 4, 4), 4, {"kernel_size": 2, "groups": 2}),
        ((2, 3, 4, 5), 2, {"kernel_size": 1, "stride": 2}),
    ]:
        layer(record, nn.Conv2d, shape, shape[-3], out, **options)
    for shape, out, options in [
        ((2, 2, 3, 2), 3, {"kernel_size": 3}),
        ((2, 2, 3), 1, {"kernel_size": 4, "stride": 2, "padding": 1, "bias": False}),
        ((1, 4, 2, 3), 2, {"kernel_size": (1, 2), "stride": (3, 2), "output_padding": (2, 1), "groups": 2}),
        ((1, 2, 3, 3), 2, {"kernel_size": 2, "stride": (1, 2), "padding": (2, 1), "output_padding": 2, "dilation": 3}),
        ((1, 3, 2, 2), 3, {"kernel_size": 3, "stride": 2, "dilation": 2, "groups": 3}),
    ]:
        layer(record, nn.ConvTranspose2d, shape, shape[-3], out, **options)


def pooling(record):
    common = [
        ((2, 2, 5, 4), {"kernel_size": 2}),
        ((2, 5, 6), {"kernel_size": 3, "stride": 2, "padding": 1}),
        ((1, 2, 6, 7), {"kernel_size": (3, 2), "stride": (2, 3), "padding": 1, "ceil_mode": True}),
        ((1, 2, 5, 2), {"kernel_size": 3, "ceil_mode": True}),
        ((1, 1, 5, 5), {"kernel_size": 2, "padding": 1, "ceil_mode": True}),
    ]
    for shape, options in common:
        layer(record, nn.MaxPool2d, shape, **options)
        layer(record, nn.AvgPool2d, shape, **options)
        layer(record, nn.AvgPool2d, shape, count_include_pad=False, **options)
    layer(record, nn.MaxPool2d, (1, 2, 7, 6), kernel_size=(2, 3), stride=2, padding=1, dilation=(3, 2), ceil_mode=True)
    ties = nn.MaxPool2d(3, stride=1)
    record.module("MaxPool2d", ties, lambda x, **_: ties(x), x=randn(1, 2, 5, 5).sign(), kernel_size=3, stride=1)
    for shape, size in [((2, 2, 3, 4), 1), ((2, 4, 6), 2), ((1, 2, 7, 5), (3, 4)), ((1, 1, 2, 3), (5, 4))]:
        layer(record, nn.AdaptiveAvgPool2d, shape, output_size=size)


def batch_norms(record):
    for kind, shape in [(nn.BatchNorm1d, (5, 3)), (nn.BatchNorm1d, (2, 3, 4)), (nn.BatchNorm2d, (2, 3, 2, 3))]:
        for training, options in [
            (True, {}),
            (False, {"eps": 0.1}),
            (True, {"momentum": 0.7, "affine": False}),
            (True, {"momentum": None}),
            (False, {"track_running_stats": False}),
        ]:
            module = kind(3, **options).train(training)
            for value in module.state_dict().values():
                value += torch.rand(value.shape) if value.is_floating_point() else 2
            record.module(
                kind.__name__,
                module,
                lambda x, m=module, **_: m(x),
                x=2 * randn(shape) + 1,
                training=training,
                cumulative=module.momentum is None,
                **options,
            )


def cnn(record):
    net = nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 3, padding=1, groups=2, bias=False),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(24, 3),
    )
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    x, y = randn(2, 6, 1, 8, 8), torch.randint(3, (2, 6))

    def step(i):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(x[i % 2]), y[i % 2])
        loss.backward()
        optimizer.step()
        return loss

    record.training("cnn", net, step, x=x, y=y)


with recording(__file__) as recorder:
    for part in (convolutions, pooling, batch_norms, cnn):
        part(recorder)
