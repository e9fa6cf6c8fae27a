"""Reading and writing by position."""

import numpy as np

from .table import ANY, FLOAT32, NUMERIC, POSITIONS, TRUTH, Case, helper


@helper
def added_at(x, key, values):
    result = x.copy()
    np.add.at(result, key, values)
    return result


def written(key, value, positional_key, positional_value=None, dtypes=ANY, torch=True):
    assignment = f"t[{positional_key}] = {positional_value or value}; t"
    return Case(
        f"t = x.clone(); t[{key}] = {value}; t",
        f"t = x.copy(); {assignment}",
        f"t = x.clone(); {assignment}" if torch else None,
        dtypes,
    )


ROWS = "np.arange(batch)[:, None]"

CASES = [
    Case("x[Seq, -1]", "x[:, -1]", "x[:, -1]", ANY, "Batch"),
    Case("x[Seq, 1:5:2]", "x[:, 1:5:2]", "x[:, 1:5:2]", ANY),
    Case("x[Seq, ::-2, Batch, 0]", "x[0, ::-2]", None, ANY, "Seq"),
    Case("x[Seq, ids]", "x.take(ids, 1)", "x[:, ids]", ANY, "Batch, Kept"),
    Case("w[Seq, labels]", "w.take(labels, 0)", "F.embedding(labels, w)", ANY, "Batch, Embed"),
    Case(
        "x[Seq, labels]",
        "x[np.arange(batch), labels]",
        "x[torch.arange(batch), labels]",
        ANY,
        "Batch",
    ),
    Case("x[Seq, picks]", f"x[{ROWS}, picks]", "x.gather(1, picks)", ANY, "Batch, Kept"),
    Case("x[Seq, keep]", "x[:, keep]", "x[:, keep]", ANY),
    Case(
        "x[Batch, labels > 1, Seq, keep]",
        "x[labels > 1][:, keep]",
        "x[labels > 1][:, keep]",
        ANY,
    ),
    Case("x[Seq, labels, Batch, labels >= 0]", "x[np.arange(batch), labels]", None, ANY, "Batch"),
    Case("x.select(keep, into=Kept)", "x[:, keep]", "x[:, keep]", ANY, "Batch, Kept"),
    Case(
        "x.select(mask.permute(Seq, Batch), into=Kept)", "x.T[mask.T]", "x.T[mask.T]", ANY, "Kept"
    ),
    written("Seq, keep", "col", ":, keep", "col[:, None]"),
    written("Seq, 0", "col", ":, 0"),
    written("Batch, 1:", "row", "1:"),
    written("Seq, ::2", "2", ":, ::2", dtypes=NUMERIC),
    written("Seq, ids", "part", ":, ids", torch=False),
    Case(
        "x.index_add(Seq, ids, part)",
        "added_at(x, (slice(None), ids), part)",
        "x.index_add(1, ids, part)",
        NUMERIC,
    ),
    Case(
        "x.index_add(Seq, picks, part)",
        f"added_at(x, ({ROWS}, picks), part)",
        "x.scatter_add(1, picks, part)",
        NUMERIC,
    ),
    Case("x.scatter(Seq, picks, part)", f"t = x.copy(); t[{ROWS}, picks] = part; t", None, ANY),
    Case(
        "labels.one_hot(seq)",
        "(labels[:, None] == np.arange(seq)).astype(int)",
        "F.one_hot(labels, seq)",
        POSITIONS,
    ),
    Case(
        "labels.one_hot(seq, on=0.75, off=0.125)",
        "np.where(labels[:, None] == np.arange(seq), np.float32(0.75), np.float32(0.125))",
        None,
        FLOAT32,
    ),
    Case("labels.one_hot(seq, dtype=nt.Bool)", "labels[:, None] == np.arange(seq)", None, TRUTH),
    Case(
        "keep.nonzero(Seq, into=Kept)", "keep.nonzero()", "keep.nonzero()[:, 0]", POSITIONS, "Kept"
    ),
]
