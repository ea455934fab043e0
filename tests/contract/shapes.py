"""Describes a stored type by its JSON alone, so that renaming a class changes nothing here."""

import msgspec
from msgspec import inspect

SCALARS = {
    inspect.AnyType: "anything",
    inspect.NoneType: "null",
    inspect.BoolType: "bool",
    inspect.IntType: "int",
    inspect.FloatType: "float",
    inspect.StrType: "str",
    inspect.BytesType: "bytes",
}


def describe(path, kind):
    """One line for each value that a place may hold, so that an addition only adds lines."""
    return _lines(path, inspect.type_info(kind))


def _lines(path, info):
    match info:
        case inspect.UnionType():
            for member in info.types:
                yield from _lines(path, member)
        case inspect.LiteralType():
            yield from (f"{path} is {_json(value)}" for value in info.values)
        case inspect.ListType() | inspect.VarTupleType():
            yield from _lines(f"{path}[]", info.item_type)
        case inspect.TupleType():
            for index, item in enumerate(info.item_types):
                yield from _lines(f"{path}[{index} of {len(info.item_types)}]", item)
        case inspect.DictType():
            yield from _lines(f"{path}{{{SCALARS[type(info.key_type)]}}}", info.value_type)
        case inspect.StructType():
            yield from _struct_lines(path, info)
        case _:
            yield f"{path} is {SCALARS[type(info)]}"


def _struct_lines(path, info):
    if info.tag is not None:
        path += f"({info.tag_field}={info.tag})"
    # These share a line, because a new required field is a break: older files do not have it.
    required = ", ".join(sorted(field.encode_name for field in info.fields if field.required))
    yield f"{path} is {'an array' if info.array_like else 'an object'} that requires [{required}]"
    if not info.forbid_unknown_fields:
        yield f"{path} ignores unknown fields"
    for field in info.fields:
        place = f"{path}.{field.encode_name}"
        yield from _lines(place, field.type)
        if not field.required:
            yield f"{place} defaults to {_json(_without_defaults(_default_of(field)))}"


def _default_of(field):
    return field.default_factory() if field.default is msgspec.NODEFAULT else field.default


def _without_defaults(value):
    """The defaults inside an object have their own lines, and it may gain more of them."""
    if not isinstance(value, msgspec.Struct):
        return value
    return {
        field.encode_name: getattr(value, field.name)
        for field in msgspec.structs.fields(value)
        if field.required or getattr(value, field.name) != _default_of(field)
    }


def _json(value):
    return msgspec.json.encode(value).decode()
