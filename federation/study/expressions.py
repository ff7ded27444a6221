"""Conditions and formulas over a study's features. They are parsed to a few operations, and never run."""

import ast
import re
import warnings
from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, reduce
from typing import Any, NoReturn, Self

import numpy as np

from federation.errors import InputError
from federation.study.dictionary import Feature
from federation.study.problems import listed, suggestion

MAX_LENGTH = 1000
MAX_DEPTH = 50

_ARITHMETIC: dict[type, Any] = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply}
_ARITHMETIC |= {ast.Div: np.divide, ast.Pow: np.power}
_ORDER: dict[type, Any] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS: dict[str, Any] = {"log": np.log, "log2": np.log2, "log10": np.log10, "exp": np.exp}
_FUNCTIONS |= {"sqrt": np.sqrt, "abs": np.abs, "floor": np.floor, "min": np.minimum, "max": np.maximum}
_QUOTED = re.compile(r""""[^"]*"|'[^']*'|`([^`]*)`""")


class Expression:
    """Such as `age >= 18 and stage in ["I", "II"]`, or `weight / (height / 100) ** 2`.

    A name with spaces or symbols stands between backticks. Whatever depends on a missing value is missing,
    except where `and` or `or` is settled by its other side. Errors open with `where`.
    """

    def __init__(self, text: str, features: Mapping[str, Feature], where: str) -> None:
        self._features, self._where = features, where
        self._quoted: dict[str, str] = {}
        self._columns: Mapping[str, np.ndarray] = {}
        if len(text) > MAX_LENGTH:
            self._refuse(f"it is past the limit of {MAX_LENGTH:,} characters; derive a feature from a part")
        try:
            with warnings.catch_warnings(action="ignore"):
                source = _QUOTED.sub(self._plain_name, text).replace("\n", " ").strip()
                self._tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._refuse('write it like `age >= 18 and sex == "female"`, with `==` for equality')
        if _depth(self._tree) > MAX_DEPTH:
            self._refuse(f"it is nested past the limit of {MAX_DEPTH}; derive a feature from a part")

    @cached_property
    def names(self) -> set[str]:
        """The features that it reads."""
        nodes = list(ast.walk(self._tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        return {self._name(node) for node in nodes if isinstance(node, ast.Name) and node not in called}

    def holds(self, columns: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        """For each row 1, 0, or NaN where that is unknown. With no rows, this only checks the expression.

        `columns` are coded like `Cohort.X`, and a feature that is not among them is missing for everyone.
        """
        return self._evaluate(lambda bound: bound._condition(self._tree), columns, rows)

    def values(self, feature: Feature, columns: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        """A column of `feature`, with infinity where it is undefined, as for the logarithm of zero."""
        if feature.is_category:
            return self._evaluate(lambda bound: bound._level(self._tree, feature), columns, rows)
        return self._evaluate(lambda bound: bound._number(self._tree), columns, rows)

    def _evaluate(self, work: Callable[[Self], Any], columns: Mapping[str, np.ndarray], rows: int) -> Any:
        bound = copy(self)  # A model holds its expressions, and must keep no patient's values.
        bound._columns = columns
        with np.errstate(all="ignore"):
            return np.zeros(rows) + work(bound)

    def _condition(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp(op, operands):
                # Counting unknown as a half makes `and` the least of its sides, and `or` the greatest.
                sides = [np.nan_to_num(self._condition(operand), nan=0.5) for operand in operands]
                joined = reduce(np.minimum if isinstance(op, ast.And) else np.maximum, sides)
                return np.where(joined == 0.5, np.nan, joined)
            case ast.UnaryOp(ast.Not(), operand):
                return 1 - self._condition(operand)
            case ast.Compare(left, [op], [right]):
                return self._compare(left, op, right)
            case ast.Compare(left, [op, *ops], [middle, *rest]):
                chain: list[ast.expr] = [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)]
                return self._condition(ast.BoolOp(ast.And(), chain))
            case ast.Call(ast.Name("missing"), [ast.Name() as name], []):
                return np.isnan(self._column(name)).astype(float)
        self._refuse(f"`{self._shown(node)}` is no condition; compare it with something")

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        feature = self._features[self._name(left)] if isinstance(left, ast.Name) else None
        category = feature if feature and feature.is_category else None
        if type(op) in _ORDER:
            one, other = self._number(left), self._number(right)
            return _known(_ORDER[type(op)](one, other), one, other)
        is_list = isinstance(op, ast.In | ast.NotIn)
        if isinstance(op, ast.Is | ast.IsNot) or is_list != isinstance(right, ast.List | ast.Tuple):
            self._refuse("compare with `==` and one value, or with `in` and a list such as `[1, 2]`")
        one = self._column(left) if category else self._number(left)
        others = [
            self._level(item, category) if category else self._number(item)
            for item in getattr(right, "elts", [right])
        ]
        equal = _known(reduce(np.logical_or, [one == other for other in others], np.False_), one, *others)
        return equal if isinstance(op, ast.Eq | ast.In) else 1 - equal

    def _number(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < 1e300:
                return np.float64(value)
            case ast.Name() if self._features[name := self._name(node)].is_category:
                level = self._features[name].levels[0]
                self._refuse(
                    f'`{name}` is a category, so compare it with a level, as in `{name} == "{level}"`'
                )
            case ast.Name():
                return self._column(node)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _computed(_ARITHMETIC[type(op)], self._number(left), self._number(right))
            case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
                if len(operands) != _FUNCTIONS[name].nin:
                    self._refuse(
                        f"`{name}` takes {'one value' if _FUNCTIONS[name].nin == 1 else 'two values'}"
                    )
                return _computed(_FUNCTIONS[name], *map(self._number, operands))
            case ast.IfExp(test, body, otherwise):
                return _choose(self._condition(test), self._number(body), self._number(otherwise))
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("missing"), [_]):
                return self._condition(node)
        self._refuse(
            f"`{self._shown(node)}` is no number. Use features, numbers, `+ - * / **`, comparisons, `and`, "
            f"`or`, `not`, `A if CONDITION else B`, and {', '.join(_FUNCTIONS)} or missing"
        )

    def _level(self, node: ast.expr, feature: Feature) -> Any:
        """The position of a level."""
        match node:
            case ast.IfExp(test, body, otherwise):
                sides = self._level(body, feature), self._level(otherwise, feature)
                return _choose(self._condition(test), *sides)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()) if len(feature.levels) == 2:
                return self._condition(node)
        level = str(node.value) if isinstance(node, ast.Constant) else self._shown(node)
        if isinstance(node, ast.Name) or level not in feature.levels:
            self._refuse(f"`{level}` is no level in quotes; the levels are {listed(feature.levels, 12)}")
        return np.float64(feature.levels.index(level))

    def _column(self, node: Any) -> Any:
        return self._columns.get(self._name(node), np.float64("nan"))

    def _name(self, node: ast.Name) -> str:
        name = self._quoted.get(node.id, node.id)
        if name not in self._features:
            hint = suggestion(name, self._features) or " Declare it, or put a level in quotes."
            raise InputError(f"{self._where}: `{name}` is no feature.{hint}")
        return name

    def _plain_name(self, quoted: re.Match[str]) -> str:
        if quoted[1] is None:
            return quoted[0]
        self._quoted[name := f"_quoted_{len(self._quoted)}_"] = quoted[1]
        return f" {name} "

    def _shown(self, node: ast.expr) -> str:
        return re.sub(r"_quoted_\d+_", lambda found: self._quoted.get(found[0], found[0]), ast.unparse(node))

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self._where}: {cause}.") from None


def _depth(tree: ast.AST) -> int:
    depth, nodes = 0, [tree]
    while nodes:
        depth += max(len(getattr(node, "ops", "")) or 1 for node in nodes)
        nodes = [child for node in nodes for child in ast.iter_child_nodes(node)]
    return depth


def _known(result: Any, *operands: Any) -> Any:
    return np.where(reduce(np.logical_or, map(np.isnan, operands)), np.nan, result)


def _computed(operation: Any, *operands: Any) -> Any:
    """Rounded, so that a result falls on the same side of a cut as when it is worked out by hand."""
    result = operation(*operands)
    rounded = np.where((np.abs(result) > 1e-3) & (np.abs(result) < 1e3), np.round(result, 12), result)
    return _known(np.where(np.isnan(result), np.inf, rounded), *operands)


def _choose(condition: Any, one: Any, other: Any) -> Any:
    return _known(np.where(condition == 1, one, other), condition)
