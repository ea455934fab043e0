"""Objects that check their fields by JADE's rules, whether these come from a file or from Python."""

import copy
import inspect
import math
import os
import types
import typing
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, Literal, Self, dataclass_transform

from walkaway.common.errors import InputError
from walkaway.common.values import suggest, to_count, to_text

Reader = Callable[[Any, str], Any]  # Takes a value and what messages call it.
_Data = dict[str, Any]  # From Python 3.14, `dict` in an annotation of Model means its method.
_Fields = dict[str, tuple[Reader, Any]]  # Each with its reader and its default.

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_REQUIRED = object()


class InvalidConfiguration(InputError, ValueError):
    """A JADE file or object that cannot be used as it is."""


@dataclass_transform(kw_only_default=True)
class Model:
    """Annotated attributes are the fields, in the order in which JADE writes them."""

    OLD_NAMES: ClassVar[Mapping[str, str]] = {}  # Where both are given the old one wins, as in JADE.
    OMITTED_AT_DEFAULT: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **fields: Any) -> None:
        self._fill(fields, f"{type(self).__name__}: ")

    @classmethod
    def read(cls, data: object, where: str, separator: str = ".") -> Self:
        if isinstance(data, cls):
            return data
        if not isinstance(data, Mapping):
            raise InvalidConfiguration(f"{where}: expected an object with named fields, not {data!r:.80}.")
        model = cls.__new__(cls)
        model._fill(data, where + separator)
        return model

    def _fields(self) -> "_Fields":
        model: type = type(self)
        return _fields_of(model)

    def _fill(self, data: Mapping[str, Any], prefix: str) -> None:
        fields, values = self._fields(), vars(self)
        if not data.keys() <= fields.keys():
            data = self._renamed(data, prefix)
        try:
            for name, (reader, default) in fields.items():
                value = data.get(name, default)
                if value is _REQUIRED:
                    raise InputError(f"{prefix}{name} is missing. Add it.")
                if value is default or (value is None and not _takes_null(type(self), name, default)):
                    # Until 2022 JADE wrote null for flags and lists that were left out.
                    values[name] = copy.copy(default) if isinstance(default, _MUTABLE) else default
                else:
                    values[name] = reader(value, prefix + name)
            self._finish(prefix)
        except InputError as error:
            raise InvalidConfiguration(str(error)) from None

    def _renamed(self, data: Mapping[str, Any], prefix: str) -> _Data:
        renamed = {name: value for name, value in data.items() if name not in self.OLD_NAMES}
        renamed |= {new: data[old] for old, new in self.OLD_NAMES.items() if data.get(old) is not None}
        for name in renamed:
            self._check_known(name, prefix)
        return renamed

    def _check_known(self, name: str, prefix: str) -> None:
        if name not in (fields := self._fields()):
            hint = suggest(str(name), fields) or f" The fields are {', '.join(fields) or 'none'}."
            raise InvalidConfiguration(f"{prefix.rstrip('.: ')}: there is no field {name!r:.80}.{hint}")

    def _finish(self, prefix: str) -> None:
        """Checks and defaults that involve more than one field's type."""

    def __setattr__(self, name: str, value: Any) -> None:
        name, prefix = self.OLD_NAMES.get(name, name), f"{type(self).__name__}: "
        self._check_known(name, prefix)
        try:
            vars(self)[name] = self._fields()[name][0](value, prefix + name)
        except InputError as error:
            raise InvalidConfiguration(str(error)) from None

    def to_data(self) -> _Data:
        """What JADE would write to a file."""
        fields = self._fields()
        return {
            name: _plain(value)
            for name, value in vars(self).items()
            if name not in self.OMITTED_AT_DEFAULT or value != fields[name][1]
        }

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"

    # The names under which JADE's scripts know it.
    model_dump = to_data
    dict = to_data


_MUTABLE = (Model, dict, list, set)


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return value.to_data()
    if isinstance(value, set):
        return sorted(
            set(map(str, value)), key=lambda name: (len(name) if name.isdigit() else math.inf, name)
        )
    return [_plain(item) for item in value] if isinstance(value, list) else value


@cache
def _hints(model: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(model.__mro__[: model.__mro__.index(Model)]):
        hints |= inspect.get_annotations(base)
    return {name: hint for name, hint in hints.items() if not name.isupper()}


@cache
def _fields_of(model: type) -> _Fields:
    return {name: (_reader(hint), getattr(model, name, _REQUIRED)) for name, hint in _hints(model).items()}


def _takes_null(model: type, name: str, default: object) -> bool:
    return default is _REQUIRED or type(None) in typing.get_args(_hints(model)[name])


def _reader(hint: Any) -> Reader:
    kind, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return lambda value, where: value
    if kind is types.UnionType:
        inner = _reader(arguments[0])
        return lambda value, where: None if value is None else inner(value, where)
    if kind is Literal:
        return lambda value, where: _read_choice(value, where, arguments)
    if kind is list:
        item_reader = _reader(arguments[0])
        return lambda value, where: [
            item_reader(item, f"{where}[{index}]") for index, item in enumerate(read_list(value, where))
        ]
    if kind is None and issubclass(hint, Model):
        return hint.read  # type: ignore[no-any-return]
    return _READERS[kind or hint]


def read_string(value: object, where: str) -> str:
    if type(value) in (int, float, bool):
        raise InputError(f"{where}: expected text, not {value!r:.80}. Put it in quotes.")
    return to_text(os.fspath(value) if isinstance(value, os.PathLike) else value, where).strip()


def read_list(value: object, where: str) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, typing.Iterable):
        raise InputError(f"{where}: expected a list, not {value!r:.80}. Put it in square brackets.")
    return list(value)


def read_object(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{where}: expected an object with named fields, not {value!r:.80}.")
    return dict(value)


def _read_names(value: object, where: str) -> set[str]:
    return {str(name) if type(name) is int else read_string(name, where) for name in read_list(value, where)}


def _read_integer(value: Any, where: str) -> int:
    if not isinstance(value, int) and hasattr(value, "__index__"):  # NumPy's integers.
        value = int(value)
    return to_count(value, where, least=-(2**63), most=2**63 - 1)


def _read_number(value: Any, where: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{where}: {value!r:.80} is not a number.")


def _read_flag(value: object, where: str) -> bool:
    if (flag := _TRUTH.get(str(value).strip().lower())) is None:
        raise InputError(f"{where}: {value!r:.80} is neither true nor false.")
    return flag


def _read_choice(value: object, where: str, choices: tuple[str, ...]) -> str:
    if (word := read_string(value, where).lower()) not in choices:
        raise InputError(f"{where}: {value!r:.80} is not one of {', '.join(choices)}.")
    return word


_READERS: dict[type, Reader] = {
    str: read_string,
    int: _read_integer,
    float: _read_number,
    bool: _read_flag,
    dict: read_object,
    set: _read_names,
}
