"""Reductions, and operations along a dim."""

import numpy as np

from .table import ANY, MEAN, POSITIONS, STATISTIC, SUM, TRUTH, Case, helper


@helper
def sparsemax(x):
    """Algorithm 1 of Martins and Astudillo, along the last axis."""
    ordered, counts = np.sort(x)[..., ::-1], np.arange(1, x.shape[-1] + 1, dtype=x.dtype)
    sums = ordered.cumsum(-1)
    support = (1 + counts * ordered > sums).sum(-1, keepdims=True)
    return np.maximum(x - (np.take_along_axis(sums, support - 1, -1) - 1) / counts[support - 1], 0)


@helper
def top(x, k):
    order = np.argsort(-x, kind="stable")[:, :k]
    return np.take_along_axis(x, order, 1), order


def over_each(name, dtypes, torch=None, operand="x", setting=""):
    """Over the last dim, the first, and all."""
    return [
        Case(
            f"{operand}.{name}({dim})",
            f"{operand}.{name}(axis={axis}{setting})",
            f"{operand}.{torch or name}({'' if axis is None else axis})",
            dtypes,
            left,
        )
        for dim, axis, left in (("Seq", 1, "Batch"), ("Batch", 0, "Seq"), ("", None, ""))
    ]


CASES = [
    *over_each("sum", SUM),
    *over_each("mean", MEAN),
    *over_each("max", ANY, torch="amax"),
    *over_each("var", STATISTIC, setting=", ddof=1"),
    Case("image.sum(Width, Channel)", "image.sum((0, 2))", "image.sum((0, 2))", SUM, "Height"),
    Case("x.sum(())", "x.sum(())", None, SUM),
    Case("x.min(Seq)", "x.min(1)", "x.amin(1)", ANY, "Batch"),
    Case("p.prod(Seq)", "p.prod(1)", "p.prod(1)", SUM, "Batch"),
    Case("x.std(Seq, correction=0)", "x.std(1)", "x.std(1, correction=0)", STATISTIC, "Batch"),
    Case("x.norm(Seq)", "np.sqrt(np.vecdot(x, x))", "x.norm(dim=1)", STATISTIC, "Batch"),
    Case("x.norm(p=1)", "abs(x).sum()", "x.norm(1)", STATISTIC, ""),
    Case("x.norm(Seq, p=3)", "np.linalg.norm(x, 3, 1)", "x.norm(3, 1)", STATISTIC, "Batch"),
    Case(
        "x.norm(Seq, p=math.inf)",
        "abs(x).max(1, initial=0)",
        "x.norm(math.inf, 1)",
        STATISTIC,
        "Batch",
    ),
    Case("x.logsumexp(Seq)", "special.logsumexp(x, 1)", "x.logsumexp(1)", STATISTIC, "Batch"),
    Case("x.any(Seq)", "x.any(1)", "x.any(1)", TRUTH, "Batch"),
    Case("mask.all(Batch)", "mask.all(0)", "mask.all(0)", TRUTH, "Seq"),
    Case("x.argmax(Seq)", "x.argmax(1)", "x.argmax(1)", POSITIONS, "Batch"),
    Case("x.argmin(Batch)", "x.argmin(0)", "x.argmin(0)", POSITIONS, "Seq"),
    Case("image.sum_to(Width, Channel)", "image.sum(1).T", "image.sum(1).T", SUM, "Width, Channel"),
    Case(
        "picks.bincount(seq)",
        "np.bincount(picks.ravel(), minlength=seq)[:seq]",
        "picks.ravel().bincount(minlength=seq)",
        POSITIONS,
        "Seq",
    ),
    Case("x.softmax(Seq)", "special.softmax(x, 1)", "x.softmax(1)", finite=True),
    Case("x.softmax(Batch)", "special.softmax(x, 0)", "x.softmax(0)", finite=True),
    Case("x.log_softmax(Seq)", "special.log_softmax(x, 1)", "x.log_softmax(1)", finite=True),
    Case("x.sparsemax(Seq)", "sparsemax(x)", finite=True),
    Case("x.cumsum(Seq)", "x.cumsum(1)", "x.cumsum(1)", SUM),
    Case("x.cumsum(Batch)", "x.cumsum(0)", "x.cumsum(0)", SUM),
    Case("x.sort(Seq)", "np.sort(x)", "x.sort(stable=True)[0]", ANY),
    Case(
        "x.sort(Batch, descending=True)",
        "np.sort(x, 0)[::-1]",
        "x.sort(dim=0, descending=True, stable=True)[0]",
        ANY,
    ),
    Case("x.argsort(Seq)", "x.argsort(kind='stable')", "x.argsort(stable=True)", POSITIONS),
    Case("x.topk(Seq, kept)", "top(x, kept)", "x.topk(kept)", ANY, "Batch, Kept", finite=True),
    Case("x.roll(Seq, 2)", "np.roll(x, 2, 1)", "x.roll(2, 1)", ANY),
    Case("x.roll(Batch, -7)", "np.roll(x, -7, 0)", "x.roll(-7, 0)", ANY),
    Case("x.flip(Seq)", "x[:, ::-1]", "x.flip(1)", ANY),
]
