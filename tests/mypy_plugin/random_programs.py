"""Hypothesis writes programs, right and wrong, from the signatures of the public operations.

Each line is run as it is written, so that later lines use real results. A generic program is run
under several bindings of its variables. Every size is 1, so only names and dtypes can go wrong.
"""

import ast
import inspect
import re
import textwrap
import warnings
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import namedtensor as nt
from namedtensor.dims import declare
from namedtensor.dtypes import CONCRETE

NAMES = ["Batch", "Seq", "Embed", "Head", "Twin[Seq]", "One"]
DTYPES = ["Float32"] * 8 + ["Int64"] * 3 + ["Bool"] * 3 + [each.__name__ for each in CONCRETE]
NUMBERS = ["1", "2.5", "-0.5", "True", "np.float64(2)", "np.int32(1)", "Seq(1)"]
PREAMBLE = f"""\
# mypy: enable-error-code="named-unknown,named-precision,named-scalar"
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, TypeVarTuple
import numpy as np
import namedtensor as nt
from namedtensor import Dim, Floating, NamedTensor, Twin, nn, {", ".join(sorted(set(DTYPES)))}
class Batch(Dim): ...
class Seq(Dim): ...
class Head(Dim): ...
class Embed(Dim, factors=(Seq, Head)): ...
class One(Dim, size=1): ...
T = TypeVar("T", bound=Floating)
D = TypeVar("D", bound=Dim)
E = TypeVar("E", bound=Dim)
B = TypeVarTuple("B")
X = TypeVar("X")
In = TypeVar("In", bound=Dim | tuple[Dim, ...])
Out = TypeVar("Out", bound=Dim | tuple[Dim, ...])
n: int = 1
rate: float = 2
array: np.ndarray[Any, Any] = np.ones(1)
@dataclass
class Box(Generic[X]):
    value: X
class Pair(NamedTuple, Generic[X]):
    value: X
    label: str = ""
class Wrapper(nn.Layer[In, Out]):
    def __init__(self, base: nn.Linear[In, Out, Floating]) -> None:
        super().__init__(base.inputs, base.outputs)
        self.base = base
    def __call__(self, x: nt.AnyTensor) -> nt.AnyTensor:
        return self.base(x)
def as_layer(layer: nn.Layer[In, Out]) -> nn.Layer[In, Out]:
    return layer
"""
GLOBALS = {"__name__": __name__}
exec(PREAMBLE, GLOBALS)
FIRST, SECOND, LEFT, RIGHT = (declare(__name__, name) for name in ("B0", "B1", "D0", "E0"))
BINDINGS = [
    {"T": (dtype,), "*B": segment, "D": (LEFT,), "E": (right,)}
    for dtype, segment, right in [
        (nt.Float32, (FIRST,), RIGHT),
        (nt.Float16, (), RIGHT),
        (nt.Float64, (FIRST, SECOND), RIGHT),
        (nt.Float32, (), nt.twin(LEFT)),
    ]
]
TWINNED = BINDINGS[-1]
"""Matrix operations may refuse a dim and its twin where mypy saw two variables."""
OPERATORS = [
    *(
        f"{{x}} {symbol} {{Operand}}"
        for symbol in ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "==", "!=", "<", ">="]
    ),
    *(f"{{Number}} {symbol} {{x}}" for symbol in ["+", "-", "*", "/", "**", "&", "<", "=="]),
    *["{x} @ {AnyTensor}"] * 6,
    *["{x}[{key}]"] * 6,
    *["{x}.T", "{x}.mT", "{x}.clip({Operand}, max={Number})", "{x}.matmul({x}, out={x})"],
    *["nt.tensor([{Number}], {DimLike})", "nt.tensor([[1, {Number}]], {name}, {name})"],
    *["nt.ones({*Dim}, dtype={dtype})", "nt.full({Number}, {Dim}, dtype={dtype})"],
    *["nt.affine({x}, ({x}, {x}))", "nt.arange({name}, {Number}, stop=3)", "{x}.swish({Operand})"],
    *["{x}.rename({name}, {name}, {name}, {name})", "{x}.select({AnyTensor} > 0, into={name})"],
    *["nt.broadcast({x}, {x}, {x})[2]", "nt.zeros(One, {Dim})", "{x}.expand(One)"],
    *["{x}.flatten({name}, {name}, into=Embed)", "{x}.unflatten(Embed, into=({Dim}, {DimLike}))"],
    *(f"nt.pairwise({{x}}, '{symbol}', {{x}})" for symbol in ["-", "*", "/", "<", "&"]),
    *["-{x}", "~{x}", "abs({x})", "nt.zeros(*{x}.shape, dtype={AnyTensor}.dtype)"],
]
# `r` is the parameter of a lambda, and `body` any call or operator.
WRAPPED = [
    *["nt.vmap(lambda r: {body}, {r}, over={name})", "nn.Sequential(lambda r: {body})({r})"] * 2,
    "nt.scan(lambda c, r: (c, {body}), {x}, {r}, over={name})[1]",
    "nt.scan(lambda c, r: (c * r, None), {x}, {x}, over={name})[0]",
    "nt.scan(lambda c: (c, c), {x}, over={DimLike})[1]",
    "nt.vmap(lambda r: {record}({body}), {r}, over={name}).value",
    "nt.vmap(lambda b: b.value.sum({name}), {record}({x}), over={name})",
    "nt.scan(lambda c, r: (c, c), {record}({x}), {x}, over={name})[1].value",
    "nt.vmap(partial(nt.dot, over={name}), {x}, {x}, over={name})",
    *["nn.Sequential({layer}, lambda r: {body})({r})", "nn.Sequential({layer}, {layer})[1]({x})"],
    *["{layer}({x})", "Wrapper({linear})({x})", "as_layer({linear})({x})"],
    *["{linear}.weight", "{linear}.astype({float}).weight", "nn.Linear(One, {Dim}).weight"],
    "nn.Embedding({Dim}, {Dim}, dtype={float})({x}.astype(Int64) * 0)",
    *["{x} * {untyped}", "{untyped} - {x}", "{x} / rate", "{x} * rate"],
    *["{x} * {x}.astype(Float64)", "nt.tensor({x}.astype({dtype}).sum().numpy())"],
    *["np.exp({x})", "np.asarray({x})", "nt.grad({x}.sum(), wrt={x})", "nn.parameter({x})"],
    *["float({x}.astype(Bool))", "not {x}", "{x}.sum({DimLike}).item()", "One({size})"],
]
STATEMENTS = [*(f"{{x}} {symbol}= {{Operand}}" for symbol in "+-*/"), "{x}[{key}] = {Operand}"]
# The kinds of argument that `Writer.fill` can write, by annotation.
KINDS = {
    **{kind: kind for kind in ("AnyTensor", "Operand", "Number", "DimLike", "DimsLike", "Dim")},
    **{"int": "int", "float": "Number", "type[DType]": "dtype", "type[D]": "name"},
    **{"Sequence[AnyTensor]": "tensors", "DimsLike | EllipsisType": "order"},
    **{"Dim | tuple[Dim, ...]": "Dim", "int | Sequence[int]": "int"},
}


def _template(name, function, is_method):
    """A call with a hole for each required argument, or None if one cannot be filled."""
    node = ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function)))).body[0]
    # A result typed Any, such as a figure, leaves nothing to compare.
    if not node.returns or not re.match(r"Annotated\[(?!Any,)", ast.unparse(node.returns)):
        return None
    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args][is_method:]
    wanted = [("", each) for each in positional[: len(positional) - len(arguments.defaults)]]
    wanted += [("*", arguments.vararg)] if arguments.vararg else []
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        wanted += [(f"{each.arg}=", each)] if default is None else []
    kinds = [KINDS.get(ast.unparse(each.annotation)) for _, each in wanted]
    if None in kinds:
        return None
    holes = [
        f"{{*{kind}}}" if lead == "*" else f"{lead}{{{kind}}}"
        for (lead, _), kind in zip(wanted, kinds, strict=True)
    ]
    return f"{'{x}' if is_method else 'nt'}.{name}({', '.join(holes)})"


def calls():
    """A template for each public operation that names a rule."""
    found = [
        _template(name, function, owner is not nt)
        for owner in (nt.NamedTensor, nt)
        for name, function in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_")
    ]
    templates = list(filter(None, found))
    # Operations that take dims have more ways to go wrong than pointwise ones.
    return templates + [each for each in templates if "Dim" in each or "order" in each] * 2


CALLS = calls()
BODIES = [each for each in CALLS if not re.search(r"\.(backward|\w+_)\(", each)]


@dataclass
class Line:
    code: str
    target: str | None
    # For each binding: the value, or the exception.
    outcomes: list
    # Under the first binding: each tensor that it names.
    operands: dict


@dataclass
class Program:
    parameters: dict[str, list[str]]
    bindings: list[dict]
    lines: list[Line]

    def source(self, name):
        """The function, as one line for its header and then one for each of its `lines`."""
        declared = [f"{key}: NamedTensor[{', '.join(of)}]" for key, of in self.parameters.items()]
        declared += ["d: D", "e: E"] if self.bindings[0] else []
        body = [
            f"    {line.target} = {line.code}; reveal_type({line.target})"
            if line.target
            else f"    {line.code}"
            for line in self.lines
        ]
        return [f"def {name}({', '.join(declared)}) -> None:", *body]


class Writer:
    """Fills the holes of a template. Most of the dims that it picks are ones an operand has."""

    def __init__(self, draw, tensors, is_generic):
        self.draw, self.tensors, self.is_generic = draw, tensors, is_generic
        self.spellings = {eval(name, GLOBALS): name for name in NAMES}
        if is_generic:
            self.spellings |= {LEFT: "type(d)", RIGHT: "type(e)"}
        self.seen = []

    def pick(self, options):
        return self.draw(st.sampled_from(list(options)))

    def several(self, kind, counts=(0, 1, 1, 2, 2, 3)):
        return [self.fill(kind) for _ in range(self.pick(counts))]

    def write(self, template):
        if "{layer}" in template or "{linear})(" in template:
            # The input is picked first, so that the layer is likely to take its dims.
            template = template.replace("({x})", f"({self.fill('x')})")
        if "{r}" in template:
            argument = self.fill("x")
            inner = Writer(self.draw, self.tensors | {"r": self.tensors[argument]}, self.is_generic)
            body = inner.write(self.pick(self.pick([BODIES, OPERATORS])))
            template = template.replace("{r}", argument).replace("{body}", body)
        text = re.sub(r"\{(\*?\w+)\}", lambda hole: self.fill(hole[1]), template)
        return text.replace("(, ", "(").replace(", , ", ", ").replace(", )", ")")

    def fill(self, kind):
        if kind.startswith("*"):
            return ", ".join(self.several(kind[1:].replace("DimsLike", "DimLike")))
        if kind in ("x", "AnyTensor"):
            name = self.pick(reversed(self.tensors))
            self.seen += [dim for dim in self.tensors[name].dims if dim in self.spellings]
            return name
        if kind == "name":
            if self.seen and self.pick([True] * 3 + [False]):
                dim = self.pick(self.seen)
                self.seen = [each for each in self.seen if each is not dim]
                return self.spellings[dim]
            return self.pick(self.spellings.values())
        if kind == "Dim":
            return f"{self.pick(self.spellings.values())}(1)"
        if kind == "known":
            return f"{self.fill('name')}(1)"
        if kind == "key":
            indices = ["0", "-1", ":", "0:1", "0.0"] + ["{AnyTensor}.astype(Int64) * 0"] * 4
            indices += ["{AnyTensor}", *["nt.ones(DIM(1), dtype=Bool)"] * 2]
            names = [self.fill("name") for _ in range(2)]
            pairs = [f"{dim}, {self.pick(indices).replace('DIM', dim)}" for dim in names]
            return self.write(", ".join(pairs[: self.pick([1, 1, 2])]))
        if kind == "tuple":
            return f"({''.join(f'{dim},' for dim in self.several('DimLike'))})"
        if kind == "tensors":
            return f"[{', '.join(self.several('AnyTensor', (1, 2, 2, 3)))}]"
        choices = {
            "Operand": ["{AnyTensor}"] * 3 + ["{Number}"],
            "DimLike": ["{name}"] * 5 + ["{Dim}"],
            "DimsLike": ["{DimLike}", "{tuple}"],
            "order": ["{name}"] * 2 + ["..."],
            "Number": NUMBERS,
            "dtype": DTYPES,
            "float": ["Float64", "Float64", "Float32", "BFloat16"],
            "int": ["1"],
            "size": ["1", "2"],
            "untyped": ["2**n", "array[0]", "array.max()"],
            "record": ["Box", "Pair"],
            "dims": ["{known}", "{known}", "({known}, {known})"],
            "linear": ["nn.Linear({dims}, {Dim}, dtype={float})", "nn.Linear({known}, {dims})"],
            "layer": ["{linear}", "nn.LayerNorm({dims}, dtype={float})", "nn.ReLU()"],
        }
        return self.write(self.pick(choices[kind]))


def bound(names, binding):
    """The dims and dtypes that these spellings mean in one run."""
    return [
        each
        for name in names
        for each in (binding[name] if name in binding else (eval(name, GLOBALS),))
    ]


def _run(code, is_expression, scope):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return eval(code, scope) if is_expression else exec(code, scope)
        except Exception as error:
            return error


@st.composite
def programs(draw, is_generic, length=25):
    names = [*NAMES, "D", "E", "*B", "*B"] if is_generic else NAMES
    dtypes = st.sampled_from(["T"] * 20 + DTYPES if is_generic else DTYPES)
    dims = st.lists(st.sampled_from(names), max_size=4, unique=True)
    parameters = {f"p{at}": [draw(dtypes), *draw(dims)] for at in range(4)}
    if is_generic:
        parameters["p0"] = ["T", "*B", "D", "E"][: draw(st.integers(2, 4))]
    bindings = BINDINGS if is_generic else [{}]
    scopes = []
    for binding in bindings:
        scope = GLOBALS | {name.lower(): binding[name][0](1) for name in "DE" if binding}
        for name, annotation in parameters.items():
            dtype, *own = bound(annotation, binding)
            scope[name] = nt.ones(*(dim(1) for dim in own), dtype=dtype)
        scopes.append(scope)
    tensors = {name: scopes[0][name] for name in parameters}
    lines = []
    for number in range(length):
        templates = draw(st.sampled_from([CALLS] * 6 + [OPERATORS, WRAPPED] * 3 + [STATEMENTS]))
        code = Writer(draw, tensors, is_generic).write(draw(st.sampled_from(templates)))
        target = None if templates is STATEMENTS or ".backward(" in code else f"v{number}"
        outcomes = [_run(code, bool(target), scope) for scope in scopes]
        named = {name: tensors[name] for name in re.findall(r"\b[pv]\d+\b", code)}
        lines.append(Line(code, target, outcomes, named))
        if target and all(isinstance(each, nt.NamedTensor) for each in outcomes):
            tensors[target] = outcomes[0]
            for scope, value in zip(scopes, outcomes, strict=True):
                scope[target] = value
    return Program(parameters, bindings, lines)
