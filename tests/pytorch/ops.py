"""Maths functions, rearrangements, sorting, products and linear algebra. ops_test.cpp checks them."""

import math

import torch
from fixture import recording
from torch import linalg, rand, randn, tensor


def functions(record):
    anywhere = tensor([-20.3, -2.5, -1.5, -0.3, 1e-3, 0.5, 0.8, 3.5, 30])
    for names, x in [
        (("tan", "atan", "sinh", "cosh", "lgamma", "sign", "round", "ceil"), anywhere),
        (("asin", "acos"), tensor([-0.999, -0.4, 0, 1e-3, 0.7])),
        (("log2", "log10"), anywhere.abs()),
    ]:
        for name in names:
            record.function(name, lambda x, name=name: getattr(torch, name)(x), x=x)
    for name in ("atan2", "remainder", "logaddexp"):
        record.function(name, lambda a, b, name=name: getattr(torch, name)(a, b), a=3 * randn(4, 1), b=randn(5))
    record.function("lerp", lambda a, b, w: torch.lerp(a, b, w), a=randn(2, 1), b=randn(3), w=2 * rand(2, 3) - 0.5)
    odd = tensor([math.nan, math.inf, -math.inf, 2])
    record.function("nan_to_num", lambda x: (x.nan_to_num(1, 2, -3), x.isinf()), x=odd)


def rearrangements(record):
    x = randn(2, 3, 4)
    record.function("T", lambda x: x.permute(2, 1, 0), x=x)
    record.function("flip", lambda x: x.flip(0, -1), x=x)
    for axis in (0, 1, -1):
        for shift in (-5, 0, 1):
            record.function("roll", lambda x, shift, axis: x.roll(shift, axis), x=x, shift=shift, axis=axis)
        record.function("repeat_interleave", lambda x, axis: x.repeat_interleave(2, axis), x=x, axis=axis)
        record.function("unbind", lambda x, axis: x.unbind(axis), x=x, axis=axis)
        record.function("cumprod", lambda x, axis: x.cumprod(axis), x=x * (x.abs() > 0.4), axis=axis)
    for counts in ((2,), (3, 1), (2, 1, 2)):
        record.function("tile", lambda x, counts: x.tile(counts), x=x[0], counts=counts)
    for offset in (-1, 0, 2):
        for axes in ((0, 1), (-1, 1)):
            record.function(
                "diagonal", lambda x, offset, axes: x.diagonal(offset, *axes), x=x, offset=offset, axes=axes
            )
        for source in (x[0], x[0, 0]):
            record.function("diag", lambda x, offset: x.diag(offset), x=source, offset=offset)
    record.function("trace", lambda x: x.trace(), x=x[0])
    for order, axis in ((1, 0), (2, 1), (3, -1)):
        record.function("diff", lambda x, order, axis: x.diff(order, axis), x=x, order=order, axis=axis)
    record.function("meshgrid", lambda a, b: torch.meshgrid(a, b, indexing="ij"), a=randn(2), b=randn(3))


def sort(x, axis, descending):
    options = {"dim": axis, "descending": descending, "stable": True}
    return *x.sort(**options), x.argsort(**options)


def search(a, b, right):
    """The second result is there to give the recorder a gradient."""
    return torch.searchsorted(a, b, right=right), a.sum() + b.sum()


def ordering(record):
    x = randn(3, 6).round()
    for flag in (False, True):
        for axis in (0, -1):
            record.function("sort", sort, x=x, axis=axis, descending=flag)
        for rows in (x, x[0]):
            record.function("searchsorted", search, a=rows.sort().values, b=randn(3, 4).round(), right=flag)
    record.function("nonzero", lambda x: (x.nonzero(), x.sum()), x=x.reshape(3, 2, 3))
    for axis, index in ((0, [[2, 0], [1, 2]]), (-1, [[5, 0], [1, 2], [3, 4]])):
        inputs = {"x": x, "index": tensor(index), "source": randn(len(index), 2), "axis": axis}
        record.function("scatter", lambda x, index, source, axis: x.scatter(axis, index, source), **inputs)


def products(record):
    record.function("dot", lambda a, b: a.dot(b), a=randn(4), b=randn(4))
    record.function("outer", lambda a, b: a.outer(b), a=randn(2), b=randn(3))
    for a, b, axis in (((2, 1, 3), (1, 2, 3), -1), ((3, 2), (3, 2), 0)):
        record.function("cross", lambda a, b, axis: linalg.cross(a, b, dim=axis), a=randn(a), b=randn(b), axis=axis)
    for equation, *shapes in [
        ("bij,bjk->bik", (2, 3, 4), (2, 4, 2)),
        ("bij,bjk->kb", (1, 3, 4), (2, 1, 2)),
        ("...ij,...jk->...ik", (2, 1, 2, 3), (3, 3, 2)),
        ("i...j,j...", (2, 3, 4), (4, 2, 1)),
        ("...i->i", (2, 3, 4)),
        ("kj,ji", (2, 3), (3, 4)),
        ("aB", (2, 3)),
        ("ii", (3, 3)),
        ("iji->ji", (3, 2, 3)),
        ("iii,j->ij", (2, 2, 2), (3,)),
        ("ijij,j->i", (2, 3, 2, 3), (3,)),
        (",i->i", (), (3,)),
        ("ij,jk,kl->il", (4, 2), (2, 4), (4, 1)),
        ("bi,oij,bj->bo", (2, 3), (4, 3, 2), (2, 2)),
        ("i,i,i", (3,), (3,), (3,)),
    ]:
        operands = {name: randn(shape) for name, shape in zip("abc", shapes, strict=False)}
        record.function(
            "einsum", lambda equation, **x: torch.einsum(equation, *x.values()), equation=equation, **operands
        )


def triangular(a, b, upper):
    return linalg.solve_triangular(a, b, upper=upper)


def linear_algebra(record):
    for a, b in [((3, 3), (3,)), ((2, 3, 3), (2, 3)), ((3, 3), (2, 2, 3, 4)), ((2, 1, 3, 3), (3, 3, 2))]:
        record.function("solve", lambda a, b: linalg.solve(a, b), a=randn(a), b=randn(b))
    for upper in (False, True):
        for a, b in [((3, 3), (2, 3, 2)), ((2, 3, 3), (3, 1))]:
            record.function("solve_triangular", triangular, a=randn(a) + 3 * torch.eye(3), b=randn(b), upper=upper)
    for shape in ((1, 1), (4, 4), (2, 2, 3, 3)):
        x = randn(shape)
        record.function("cholesky", lambda x: linalg.cholesky(x), x=x @ x.mT + torch.eye(shape[-1]))
        record.function("inverse", lambda x: linalg.inv(x), x=x)
        record.function("det", lambda x: linalg.det(x), x=x)
        record.function("slogdet", lambda x: linalg.slogdet(x), x=x)
    for shape in ((3, 3), (5, 2), (2, 5), (2, 4, 3), (2, 3, 4)):
        record.function("qr", lambda x: linalg.qr(x), x=randn(shape))
        for sides in (shape[:-1], (*shape[:-1], 2)):
            record.function("lstsq", lambda a, b: linalg.lstsq(a, b).solution, a=randn(shape), b=randn(sides))


with recording(__file__) as recorder:
    for part in (functions, rearrangements, ordering, products, linear_algebra):
        part(recorder)
