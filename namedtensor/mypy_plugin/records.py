"""Dataclasses, named tuples and typed dicts, whose tensors `vmap` and `scan` slice and stack."""

from typing import cast

from mypy import nodes, types
from mypy.checker import TypeChecker
from mypy.constraints import SUPERTYPE_OF, infer_constraints
from mypy.expandtype import expand_type, expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.plugin import AttributeContext
from mypy.solve import solve_constraints
from mypy.subtypes import is_same_type
from mypy.types import Instance, ProperType, TupleType, Type, get_proper_type
from mypy.typevars import fill_typevars

INFERRED = "namedtensor.named.inferred"
MAPPED = (f"{INFERRED}.Mapped", f"{INFERRED}.MappedTuple")


def inferred(checker: TypeChecker, name: str, *args: Type) -> Instance:
    """One of the types in `named.inferred`."""
    info = checker.modules[INFERRED].names[name].node
    assert isinstance(info, nodes.TypeInfo)
    return Instance(info, args)


def fields(typ: ProperType) -> dict[str, Type]:
    """The names and types of a record's fields. Anything else has none."""
    if isinstance(typ, types.TypedDictType):
        return typ.items
    instance = typ.partial_fallback if isinstance(typ, TupleType) else typ
    if not isinstance(instance, Instance):
        return {}
    if instance.type.fullname in MAPPED:
        names = fields(get_proper_type(instance.args[0]))
        return dict(zip(names, instance.args[1:], strict=False))
    for base in instance.type.mro:
        if isinstance(typ, TupleType) and "namedtuple" in base.metadata:
            return dict(zip(base.metadata["namedtuple"]["fields"], typ.items, strict=True))
        if "dataclass" in base.metadata:
            attributes = base.metadata["dataclass"].get("attributes", ())
            return {x["name"]: y for x in attributes if (y := _field(instance, x["name"]))}
    return {}


def _field(instance: Instance, name: str) -> Type | None:
    symbol = instance.type.get(name)
    if not (symbol and isinstance(symbol.node, nodes.Var) and symbol.node.type):
        return None
    owner = map_instance_to_supertype(instance, symbol.node.info)
    return expand_type_by_instance(symbol.node.type, owner)


def with_fields(checker: TypeChecker, record: ProperType, items: list[Type]) -> Type:
    """The type of a record like this one, whose fields have those types."""
    if isinstance(record, types.TypedDictType):
        return record.copy_modified(item_types=items)
    instance = record.partial_fallback if isinstance(record, TupleType) else record
    assert isinstance(instance, Instance)
    if instance.type.fullname in MAPPED:
        return with_fields(checker, get_proper_type(instance.args[0]), items)
    for candidate in (record, _solved(instance.type, items)):
        if candidate and all(map(is_same_type, fields(candidate).values(), items)):
            return candidate
    if isinstance(record, TupleType):
        return TupleType(items, inferred(checker, "MappedTuple", record, *items))
    return inferred(checker, "Mapped", record, *items)


def _solved(info: nodes.TypeInfo, items: list[Type]) -> ProperType | None:
    """A generic record, with the type arguments that such fields would give it."""
    template, variables = get_proper_type(fill_typevars(info)), info.defn.type_vars
    constraints = [
        constraint
        for field, item in zip(fields(template).values(), items, strict=True)
        for constraint in infer_constraints(field, item, SUPERTYPE_OF)
    ]
    found = solve_constraints(variables, constraints, strict=False)[0]
    solution = {x.id: typ for x, typ in zip(variables, found, strict=True) if typ}
    return expand_type(template, solution) if variables and len(solution) == len(found) else None


def is_mapped(typ: Type) -> bool:
    """Whether `typ` is, or holds, a record that its own class no longer describes."""
    return INFERRED + ".Mapped" in str(typ)


def mapped_field(name: str, ctx: AttributeContext) -> Type:
    """The type of an attribute of a `Mapped`. Only those of its fields are known."""
    known = fields(ctx.type)
    if name not in known and (record := mapped_record(ctx.type)):
        checker = cast(TypeChecker, ctx.api).expr_checker
        member = nodes.MemberExpr(nodes.TempNode(record), name)
        member.set_line(ctx.context)
        checker.accept(member)  # For the error, if the class has no such attribute.
    return known.get(name, ctx.default_attr_type)


def mapped_record(typ: ProperType | None) -> Type | None:
    """The class that a `Mapped` stands for."""
    instance = typ.partial_fallback if isinstance(typ, TupleType) else typ
    is_one = isinstance(instance, Instance) and instance.type.fullname in MAPPED
    return cast(Instance, instance).args[0] if is_one else None
