"""Every row of the tables in `docs/other-libraries.md` is true."""

import re

import numpy as np
import pytest

import namedtensor as nt
from tests.gradients import results_of
from tests.manual.test_docs import ROOT, run_page

PAGE = ROOT / "docs" / "other-libraries.md"
ROWS = [
    (section.partition("\n")[0], *(cell.strip(" `") for cell in line.strip("|").split("|")))
    for section in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]
    for line in re.findall(r"^\|.*", section, re.MULTILINE)[2:]
]


def spelt_by(library, code, scope):
    arrays = {name: x.numpy(copy=True) for name, x in scope.items() if type(x) is nt.NamedTensor}
    if library == "einops":
        return eval(code, vars(pytest.importorskip("einops")) | arrays)
    if library == "NumPy":
        return eval(code, {"np": np, **arrays})
    if library == "SciPy":
        from scipy import linalg, ndimage, special, stats

        modules = {"linalg": linalg, "ndimage": ndimage, "special": special, "stats": stats}
        return eval(code, modules | arrays)
    if library == "xarray":
        xr = pytest.importorskip("xarray")
        return eval(code, {"xr": xr} | {name: scope[name].to_xarray() for name in arrays})
    torch = pytest.importorskip("torch")
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return eval(code, {"torch": torch, "F": torch.nn.functional, **tensors})


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0]}: {row[2]}")
def test_row(row):
    library, theirs, ours, *given = row
    scope = {"__name__": __name__}
    run_page(PAGE, scope)
    expected = eval(given[0], scope) if given else spelt_by(library, theirs, scope)
    found = eval(ours, scope)
    if not isinstance(results_of(found)[0], nt.NamedTensor):
        assert found == expected
        return
    pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    for result, wanted in pairs:
        assert result.shape == np.shape(wanted)
        np.testing.assert_allclose(result.numpy(), wanted, rtol=1e-5, atol=5e-4 if given else 1e-6)
