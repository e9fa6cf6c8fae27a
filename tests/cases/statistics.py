"""Statistics, windows, bins and groups. `test_statistics.py` has their gaps, ties and refusals."""

import numpy as np

from .table import ANY, MEAN, NUMERIC, POSITIONS, STATISTIC, SUM, UNPROMOTED, Case, helper

SEARCH = (None, *POSITIONS[1:])


@helper
def by_group(ufunc, x, groups, count, start):
    """`ufunc` over the columns of each group."""
    found = np.full((count, len(x)), start, x.dtype)
    ufunc.at(found, groups, x.T)
    return found.T


@helper
def group_softmax(x, groups, count):
    weights = np.exp(x)
    return weights / by_group(np.add, weights, groups, count, 0)[:, groups]


@helper
def quantiles(x, q):
    """NumPy's, along the rows, which may be empty."""
    return np.quantile(x, q, 1).T if x.shape[1] else np.full((len(x), *np.shape(q)), np.nan)


CASES = [
    Case("x.sum(Seq, skipna=True)", "np.nansum(x, 1)", "x.nansum(1)", SUM, "Batch"),
    Case("x.mean(Batch, skipna=True)", "np.nanmean(x, 0)", "x.nanmean(0)", MEAN, "Seq"),
    Case("x.std(Seq, skipna=True)", "np.nanstd(x, 1, ddof=1)", "x.std(1)", STATISTIC, "Batch"),
    Case("x.max(Batch, skipna=True)", "np.nanmax(x, 0)", "x.amax(0)", ANY, "Seq"),
    Case("x.median(Batch)", "np.median(x, 0)", "x.quantile(0.5, 0)", STATISTIC, "Seq"),
    Case(
        "x.quantile(Seq, 0.3)",
        "quantiles(x, 0.3)",
        "x.quantile(0.3, 1)",
        STATISTIC,
        "Batch",
        finite=True,
    ),
    Case("p.cumprod(Batch)", "p.cumprod(0)", "p.cumprod(0)", SUM),
    Case("x.cummax(Seq)", "np.maximum.accumulate(x, 1)", "x.cummax(1)[0]", ANY),
    Case("x.cummin(Batch)", "np.minimum.accumulate(x, 0)", "x.cummin(0)[0]", ANY),
    Case("x.logcumsumexp(Seq)", "np.logaddexp.accumulate(x, 1)", "x.logcumsumexp(1)"),
    Case("x.diff(Seq, 2)", "np.diff(x, 2)", "x.diff(2)", NUMERIC),
    Case(
        "image.argmax(Width, Channel)",
        "np.divmod(image.transpose(1, 2, 0).reshape(height, width * channel).argmax(1), channel)",
        None,
        POSITIONS,
        "Height",
    ),
    Case(
        "image.softmax(Width, Channel)",
        "special.softmax(image, (0, 2))",
        "(image - image.logsumexp((0, 2), True)).exp()",
        dims="Channel, Height, Width",
        finite=True,
    ),
    Case(
        "x.windows(Seq, kept, stride=2)",
        "np.lib.stride_tricks.sliding_window_view(x, kept, 1)[:, ::2]",
        "x.unfold(1, kept, 2)",
        ANY,
        "Batch, Seq, Kept",
    ),
    Case(
        "nt.searchsorted(edges.sort(Embed), x)",
        "np.searchsorted(np.sort(edges), x)",
        "torch.searchsorted(edges.sort()[0].double(), x)",
        SEARCH,
        refuses=UNPROMOTED,
    ),
    Case(
        "nt.interp(x, edges.sort(Embed), v)",
        "np.interp(x, np.sort(edges), v)",
        None,
        STATISTIC,
        finite=True,
        refuses=UNPROMOTED,
    ),
    Case(
        "x.histogram(edges.sort(Embed))",
        "np.histogram(x, np.sort(edges).astype(float))[0]",
        None,
        SEARCH,
        "Embed",
        refuses=UNPROMOTED,
    ),
    Case("x.unique(into=Kept)", "np.unique(x)", None, ANY, "Kept"),
    Case(
        "x.segment_sum(groups, into=embed)",
        "by_group(np.add, x, groups, embed, 0)",
        "x.new_zeros(batch, embed).index_add(1, groups, x)",
        SUM,
        "Batch, Embed",
    ),
    Case(
        "x.segment_mean(groups, into=embed, empty=0)",
        "by_group(np.add, x, groups, embed, 0) / np.bincount(groups, minlength=embed).clip(1)",
        "x.new_zeros(batch, embed).scatter_reduce(1, groups.expand_as(x), x, 'mean', "
        "include_self=False)",
        MEAN,
        "Batch, Embed",
    ),
    Case(
        "x.segment_max(groups, into=embed, empty=False)",
        "top = by_group(np.maximum, x, groups, embed, -np.inf); "
        "np.where(np.isin(range(embed), groups), top, 0)",
        "x.new_zeros(batch, embed).scatter_reduce(1, groups.expand_as(x), x, 'amax', "
        "include_self=False)",
        ANY,
        "Batch, Embed",
    ),
    Case("x.segment_softmax(groups, embed)", "group_softmax(x, groups, embed)", finite=True),
    Case(
        "x.repeat_interleave(Seq, groups)",
        "x.repeat(groups, 1)",
        "x.repeat_interleave(groups, 1)",
        ANY,
    ),
]
