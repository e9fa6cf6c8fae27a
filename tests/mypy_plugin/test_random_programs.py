"""mypy and the run time agree on every line of random programs.

For a long run: `python -m tests.mypy_plugin.test_random_programs LINES [SEED]`.
"""

import re
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

import namedtensor as nt
from tests import static
from tests.mypy_plugin.random_programs import PREAMBLE, TWINNED, programs

REFUSALS = (nt.DimError, nt.DTypeError)
# What types cannot see: sizes, values, and where a tensor came from.
UNTYPED = (nt.NamedTensorError, IndexError, ValueError, ZeroDivisionError, OverflowError)
MATRICES = re.compile(r"@|\.m?T\b|matmul|outer|affine")
INEXACT = re.compile(r"\b(Any|Floating|Integer)\b")


def write(count, is_generic, start):
    written = []

    @seed(start)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(is_generic))
    def collect(program):
        written.append(program)

    collect()
    return written


def describes(materialize, value, binding):
    """Whether mypy's type is true of `value`, with the type variables so bound."""
    if materialize == "Any":
        return True
    for variable, meaning in binding.items():
        spelling = "".join(f", {each}" for each in meaning)
        materialize = re.sub(rf", {re.escape(variable)}\b", spelling, materialize)
        materialize = re.sub(rf"\[{re.escape(variable)}\b", f"[{spelling[2:]}", materialize)
    real = static.spelled(value)
    if isinstance(value, tuple) and materialize.endswith(", ...]"):
        return all(describes(materialize[len("tuple[") : -len(", ...]")], x, {}) for x in value)
    pattern = re.escape(materialize).replace(re.escape(", *tuple[Any, ...]"), r"(, [\w\[\]]+)*")
    for family, members in (("Any", r"\w+"), ("Floating", r"B?Float\d+"), ("Integer", r"U?Int\d+")):
        pattern = pattern.replace(family, members)
    return "NamedTensor" not in real or bool(re.fullmatch(pattern, real))


def judge(line, reports, bindings, is_known):
    """How one line turned out. A verdict in capitals is a disagreement."""
    errors = [report for report in reports if report.severity == "error"]
    raised = [each for each in line.outcomes if isinstance(each, Exception)]
    refusals = [each for each in raised if isinstance(each, REFUSALS)]
    if not all(isinstance(each, UNTYPED) for each in raised):
        return "CRASHED"
    if any("could not check" in error.message for error in errors):
        return "FAULT IN THE PLUGIN"
    if errors and not refusals:
        # The line runs, but which dim it contracts changes with the binding.
        is_unprovable = bindings[0] and "cannot tell which dim" in errors[0].message
        return "unprovable" if is_unprovable else "WRONGLY REJECTED"
    if errors:
        worded = [error.message for error in errors if error.code in static.CODES]
        # With two mistakes in a line, mypy may see only the second if an operand is unknown.
        is_same = bindings[0] or not is_known or not worded or str(refusals[0]) in worded
        return "rejected" if is_same else "DIFFERENT WORDS"
    is_over_twins = bindings[-1] is TWINNED and MATRICES.search(line.code)
    if refusals and not (is_over_twins and len(raised) == 1 and raised[0] is line.outcomes[-1]):
        # In generic code, `expect` is how to assert what cannot be proved.
        is_provable = is_known and not (bindings[0] and ".expect(" in line.code)
        return "WRONGLY ACCEPTED" if is_provable else "left to the run time"
    materialize = static.verdict(reports)
    for binding, value in zip(bindings, line.outcomes, strict=True):
        is_result = line.target and not isinstance(value, Exception)
        if is_result and not describes(materialize, value, binding):
            return "WRONG TYPE"
    if "NamedTensor" in materialize and INEXACT.search(materialize) and not raised:
        # NumPy decides the dtype of a list that holds its scalars.
        has_excuse = bindings[0] or not is_known or re.match(r"nt\.tensor\(.*np\.", line.code)
        return "partly unknown" if has_excuse else "NEEDLESSLY UNKNOWN"
    return "exact"


def _is_inexact(verdict):
    return verdict.startswith("error") or INEXACT.search(verdict)


def compare(written):
    """A count of the verdicts, and a description of each disagreement."""
    source = PREAMBLE.splitlines()
    starts = []
    for number, program in enumerate(written):
        starts.append(len(source) + 2)
        source += program.source(f"program_{number}")
    reports = static.check_source("\n".join(source))
    tally, disagreements = Counter(), []
    for start, program in zip(starts, written, strict=True):
        types = {name: ", ".join(of) for name, of in program.parameters.items()}
        for at, line in enumerate(program.lines, start):
            operands = {name: types[name] for name in re.findall(r"\b[pv]\d+\b", line.code)}
            is_known = not any(map(_is_inexact, operands.values()))
            verdict = judge(line, reports[at], program.bindings, is_known)
            said = types[line.target] = static.verdict(reports[at])
            tally[verdict] += 1
            if verdict.isupper():
                real = [
                    repr(x) if isinstance(x, Exception) else static.spelled(x)
                    for x in line.outcomes
                ]
                disagreements.append(
                    f"{verdict}: {line.code} with {operands}\n  mypy: {said}\n  run: {real}"
                )
    return tally, disagreements


@pytest.mark.parametrize("is_generic", [False, True], ids=["concrete", "generic"])
def test_mypy_agrees_with_the_run_time(is_generic):
    tally, disagreements = compare(write(12, is_generic, 0))
    assert not disagreements, "\n".join(disagreements)
    assert min(tally["exact"], tally["rejected"]) >= 30, tally


if __name__ == "__main__":
    goal, batch = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1
    total = Counter()
    while total.total() < goal:
        tally, disagreements = compare(write(100, batch % 2 == 0, batch))
        total, batch = total + tally, batch + 1
        print(*disagreements, dict(total), sep="\n", flush=True)
    sys.exit(any(map(str.isupper, total)))
