"""Reading an offer's `when`, which is written with MongoDB's query operators.

Every operator comes down to tests of one field, joined by all, any and not. A field that holds a
list passes a test if any of its items does.
"""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias, cast

from msgspec import Struct, json

from adgrove.errors import AdgroveError
from adgrove.features.variables import fold_value
from adgrove.tables import fold_name
from adgrove.tables.cells import shown

MAX_DEPTH = 16  # Of objects and lists, within one another.
MAX_TESTS = 200
MAX_VALUES = 10_000
MAX_BYTES = 1 << 20  # As JSON.
PRESENT = b"present"  # A key that every field of a context has. JSON has no bytes to equal it.

Path: TypeAlias = tuple[str, ...]  # A field's dotted name, folded and split.

_COMPARISONS = ("$lt", "$lte", "$gt", "$gte")
_ON_A_FIELD = ("$eq", "$ne", "$in", "$nin", *_COMPARISONS, "$exists", "$not")
_JOINING = ("$and", "$or")


class Among(Struct, frozen=True):
    path: Path
    keys: frozenset[Hashable]  # See `key_of`.


class Compare(Struct, frozen=True):
    """Numbers compare only with numbers, and text with text."""

    path: Path
    operator: str
    bound: float | str


class Not(Struct, frozen=True):
    part: "Condition"


class AllOf(Struct, frozen=True):
    parts: "tuple[Condition, ...]"


class AnyOf(Struct, frozen=True):
    parts: "tuple[Condition, ...]"


Test: TypeAlias = Among | Compare
Condition: TypeAlias = Test | Not | AllOf | AnyOf


def path_of(name: str) -> Path:
    return tuple(map(fold_name, name.split(".")))


def key_of(value: Any) -> Hashable:
    """Return the form in which values are equal: `fr` is `FR`, and 1 is 1.0 but not true or "1"."""
    if isinstance(value, str):
        return fold_value(value)
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, list):
        return tuple(map(key_of, value))
    if isinstance(value, dict):
        return (b"object", *((path_of(name), key_of(own)) for name, own in value.items()))
    return cast("float | None", value)


def parse(when: Mapping[str, Any]) -> Condition:
    _check_size(when)
    if len(json.encode(when)) > MAX_BYTES:
        raise AdgroveError(f"A condition may take at most {MAX_BYTES:,} bytes.")
    condition = _document(when)
    if (count := _count_tests(condition)) > MAX_TESTS:
        raise AdgroveError(
            f"A condition may make at most {MAX_TESTS} tests, and this makes {count:,}. "
            "One $in tests many values at once."
        )
    return condition


def _document(document: Mapping[str, Any]) -> Condition:
    parts = []
    for name, value in document.items():
        if name in _JOINING:
            parts.append(_joined(name, value))
        elif name in _ON_A_FIELD:
            raise AdgroveError(f'{name} goes inside a field: {{"age": {{"{name}": ...}}}}.')
        elif name.startswith("$"):
            raise _unknown(name)
        elif not all(path := path_of(name)):
            raise AdgroveError(f"{shown(name)} is not the name of a field.")
        elif _has_operators(value):
            parts += _operators(path, value)
        else:
            parts.append(_among(path, [value]))
    return AllOf(tuple(parts))


def _joined(operator: str, documents: Any) -> Condition:
    if not (isinstance(documents, list) and set(map(type, documents)) == {dict}):
        raise AdgroveError(f"{operator} takes a list of one or more conditions.")
    return (AllOf if operator == "$and" else AnyOf)(tuple(map(_document, documents)))


def _operators(path: Path, operators: Mapping[str, Any]) -> list[Condition]:
    return [_operator(path, operator, value) for operator, value in operators.items()]


def _operator(path: Path, operator: str, value: Any) -> Condition:
    if operator in ("$eq", "$ne", "$in", "$nin"):
        values = [value] if operator in ("$eq", "$ne") else value
        if not isinstance(values, list) or any(map(_has_operators, values)):
            kind = "a list of values" if operator in ("$in", "$nin") else "a value"
            raise AdgroveError(f"{operator} takes {kind}, not {_quoted(value)}.")
        return _among(path, values) if operator in ("$eq", "$in") else Not(_among(path, values))
    if operator in _COMPARISONS:
        if type(value) not in (int, float, str):
            raise AdgroveError(f"{operator} takes a number or text, not {_quoted(value)}.")
        return Compare(path, operator, fold_value(value) if isinstance(value, str) else value)
    if operator == "$exists":
        if value not in (True, False):
            raise AdgroveError(f"$exists takes true or false, not {_quoted(value)}.")
        return _exists(path) if value else Not(_exists(path))
    if operator == "$not":
        if not _has_operators(value):
            raise AdgroveError(f'$not takes operators, such as {{"$gt": 5}}, not {_quoted(value)}.')
        return Not(AllOf(tuple(_operators(path, value))))
    if operator in _JOINING:
        raise AdgroveError(f"{operator} joins whole conditions, so it cannot be inside a field.")
    raise _unknown(operator)


def _among(path: Path, values: list[Any]) -> Condition:
    test = Among(path, frozenset(map(key_of, values)))
    return AnyOf((test, Not(_exists(path)))) if None in test.keys else test  # Missing is null too.


def _exists(path: Path) -> Among:
    return Among(path, frozenset([PRESENT]))


def _has_operators(value: Any) -> bool:
    return isinstance(value, dict) and any(name.startswith("$") for name in value)


def _unknown(operator: str) -> AdgroveError:
    known = ", ".join((*_ON_A_FIELD, *_JOINING))
    return AdgroveError(f"There is no operator {shown(operator)}. The operators are {known}.")


def _quoted(value: Any) -> str:
    return "null" if value is None else shown(value)


def _check_size(when: Mapping[str, Any]) -> None:
    level: list[Any] = [when]
    values = 0
    for _ in range(MAX_DEPTH + 1):
        values += sum(not isinstance(own, dict | list) or not own for own in level)
        if values > MAX_VALUES:
            raise AdgroveError(f"A condition may have at most {MAX_VALUES:,} values.")
        if not (nested := [own for own in level if isinstance(own, dict | list)]):
            return
        level = [item for own in nested for item in (own.values() if type(own) is dict else own)]
    raise AdgroveError(f"A condition may be nested at most {MAX_DEPTH} deep.")


def _count_tests(condition: Condition) -> int:
    if isinstance(condition, AllOf | AnyOf):
        return sum(map(_count_tests, condition.parts))
    return _count_tests(condition.part) if isinstance(condition, Not) else 1
