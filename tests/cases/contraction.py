"""Products."""

from .table import ANY, NUMERIC, STATISTIC, TRUTH, Case

OUT = "Batch, Embed"

CASES = [
    Case("x @ w", "x @ w", "x @ w", NUMERIC, OUT, positional=True),
    Case("x @ row", "x @ row", "x @ row", NUMERIC, "Batch", positional=True),
    Case("row @ w", "row @ w", "row @ w", NUMERIC, "Embed", positional=True),
    Case(
        "image @ stack",
        "image @ stack",
        "image @ stack",
        NUMERIC,
        "Channel, Height, Embed",
        positional=True,
    ),
    Case("x @ y.mT", "x @ y.T", "x @ y.T", NUMERIC, "Batch, Twin[Batch]", positional=True),
    Case(
        "x.rename(Seq, nt.Twin[Batch]) @ w.rename(Seq, Batch).rename(Embed, nt.Twin[Batch])",
        "x @ w",
        "x @ w",
        NUMERIC,
        "Batch, Twin[Batch]",
        positional=True,
    ),
    Case(
        "x.rename(Batch, Key) @ row.rename(Seq, nt.Twin[Seq])",
        "x @ row",
        "x @ row",
        NUMERIC,
        "Key",
        positional=True,
    ),
    Case(
        "image.rename(Width, nt.Twin[Height]) @ stack.rename(Width, Height).rename(Embed, Key)",
        "image @ stack",
        "image @ stack",
        NUMERIC,
        "Channel, Height, Key",
        positional=True,
    ),
    Case("x.matmul(w)", "x @ w", "x.matmul(w)", NUMERIC, OUT, positional=True),
    Case(
        "x.matmul(w, out=nt.zeros(embed, batch, dtype=x.dtype, device=device))",
        "np.matmul(x, w, out=np.zeros((embed, batch), x.dtype).T).T",
        None,
        NUMERIC,
        "Embed, Batch",
        positional=True,
    ),
    Case("nt.dot(w, x, over=Seq)", "w.T @ x.T", "w.T @ x.T", NUMERIC, "Embed, Batch"),
    Case(
        "nt.dot(x, y, over=Seq)", "np.vecdot(x, y)", "torch.linalg.vecdot(x, y)", NUMERIC, "Batch"
    ),
    Case("nt.dot(x, y, over=(Seq, Batch))", "np.vdot(x, y)", "x.ravel() @ y.ravel()", NUMERIC, ""),
    Case(
        "nt.einsum(x, w, v, to=Batch)",
        "x @ (w @ v)",
        "torch.einsum('bs,se,e->b', x, w, v)",
        NUMERIC,
        "Batch",
        finite=True,
    ),
    Case("nt.outer(col, row)", "np.outer(col, row)", "torch.outer(col, row)", ANY),
    Case("nt.outer(v, v)", "np.outer(v, v)", "torch.outer(v, v)", ANY, "Embed, Twin[Embed]"),
    Case(
        "nt.pairwise(col, '-', row)", "np.subtract.outer(col, row)", "col[:, None] - row", NUMERIC
    ),
    Case(
        "nt.pairwise(x, '<', w)",
        "x[..., None] < w",
        "x[..., None] < w",
        TRUTH,
        "Batch, Seq, Embed",
    ),
    Case(
        "nt.cdist(x, w, over=Seq)",
        "spatial.distance.cdist(x, w.T)",
        "torch.cdist(x, w.T)",
        STATISTIC,
        OUT,
        finite=True,
    ),
    Case(
        "nt.affine(col, (x, row), (y, row))",
        "col + x @ row + y @ row",
        "col + x @ row + y @ row",
        NUMERIC,
        "Batch",
        positional=True,
    ),
    Case(
        "nt.affine(col, (x.rename(Seq, nt.Twin[Batch]), row.rename(Seq, Batch)))",
        "col + x @ row",
        "col + x @ row",
        NUMERIC,
        "Batch",
        positional=True,
    ),
]
