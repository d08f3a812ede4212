"""Features: plain columns, and formula terms such as log(x), a:b and C(tier):x.

A term is a function of one row alone, so that batching cannot change its value.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ridgewatch.errors import listed

# The numpy functions that a term may call, with their numbers of arguments.
FUNCTIONS = dict.fromkeys(("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "ceil"), 1) | {
    "minimum": 2,
    "maximum": 2,
}
OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)
COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)
FORMULA = re.compile(r"[`{]|\w\(|\S\s*:\s*\S|\*|\w[+^]\w|\s[+/-]\s")


@dataclass(frozen=True)
class Term:
    """One feature: a number, a category, or a number with its own slope in each category."""

    name: str
    numbers: tuple[str, ...] = ()  # the fields that its numeric part reads
    categories: tuple[str, ...] = ()
    expression: str | None = None  # checked Python over `x[i]` for `numbers[i]`; None for a plain column

    @property
    def numeric(self) -> bool:
        return bool(self.numbers)

    @property
    def categorical(self) -> bool:
        return bool(self.categories)

    def evaluate(self, columns: Mapping[str, Any]) -> Any:
        """The numeric part, from float arrays by field; not finite where it is undefined."""
        import numpy as np

        x = [columns[field] for field in self.numbers]
        if self.expression is None:
            return x[0]
        with np.errstate(all="ignore"):
            return eval(self.expression, {"np": np, "x": x})


@cache
def parse(name: str) -> Term:
    """Reads a feature; raises ValueError, with the mend, for one that is not a stateless term."""
    if not FORMULA.search(name):
        return Term(name, numbers=(name,))

    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        terms = list(Formula(f"0 + {name}"))
        factors = [(factor.expr, factor.eval_method.value) for factor in terms[0].factors]
    except (FormulaicError, SyntaxError, AttributeError, IndexError, TypeError, RecursionError):
        raise ValueError(
            f"`{name}` is not a term. Write a column, or a term such as log(x), a:b or C(tier). Put a term "
            "that holds a comma in quotes, and a column with brackets or colons in its name in backticks"
        ) from None
    bare = re.sub(r"`[^`]*`|\(.*\)|\{.*\}", "", name)
    if len(terms) != 1 or re.search(r"[-+*/^]", bare):
        raise ValueError(
            f"`{name}` is not one term. List each feature by itself; write a product as a:b, arithmetic as "
            "I(a - b) or I(a ** 2), and a column with such signs in its name in backticks"
        )
    translation = _Translation(name)
    for text, method in factors:
        translation.add(f"`{text}`" if method == "lookup" else text)
    if not translation.numbers and (translation.parts or not translation.categories):
        raise ValueError(f"`{name}` reads no column; every fit has an intercept already")
    expression = " * ".join(translation.parts) or None
    return Term(name, tuple(translation.numbers), tuple(translation.categories), expression)


class _Translation:
    """Rewrites factors as numpy expressions, admitting nothing but arithmetic on one row."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.quoted: dict[str, str] = {}
        self.numbers: list[str] = []
        self.categories: list[str] = []
        self.parts: list[str] = []

    def add(self, factor: str) -> None:
        match ast.parse(re.sub(r"`([^`]*)`", self.alias, factor), mode="eval").body:
            case ast.Call(ast.Name("C"), [ast.Name() | ast.Attribute() as column], []):
                self.categories.append(self.field(column))
            case node:
                self.parts.append(self.number(node))

    def alias(self, match: re.Match[str]) -> str:
        self.quoted[alias := f"_quoted_{len(self.quoted)}"] = match[1]
        return alias

    def field(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return self.quoted.get(name, name)
            case ast.Attribute(parent, name):
                return f"{self.field(parent)}.{name}"
        raise self.refusal(node)

    def number(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < 1e300:
                return f"np.float64({float(value)!r})"
            case ast.Name() | ast.Attribute():
                if (field := self.field(node)) not in self.numbers:
                    self.numbers.append(field)
                return f"x[{self.numbers.index(field)}]"
            case ast.UnaryOp(ast.USub(), operand):
                return f"(-{self.number(operand)})"
            case ast.BinOp(left, op, right) if isinstance(op, OPERATORS):
                a, b = ast.Name(self.number(left)), ast.Name(self.number(right))
                return f"({ast.unparse(ast.BinOp(a, op, b))})"
            case ast.Compare(left, [test], [right]) if isinstance(test, COMPARISONS):
                a, b = ast.Name(self.number(left)), ast.Name(self.number(right))
                return f"(1.0 * ({ast.unparse(ast.Compare(a, [test], [b]))}))"
            case ast.Call(ast.Name("I"), [argument], []):
                return self.number(argument)
            case ast.Call(ast.Name(function) | ast.Attribute(ast.Name("np"), function), arguments, []) if (
                FUNCTIONS.get(function) == len(arguments)
            ):
                return f"np.{function}({', '.join(map(self.number, arguments))})"
        raise self.refusal(node)

    def refusal(self, node: ast.expr) -> ValueError:
        part = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        return ValueError(
            f"`{self.name}` cannot use `{part}` in this way. A term is C(column), arithmetic (+ - * / **) in "
            f"I(...), or one of {listed(FUNCTIONS)}: it depends on one request alone, so nothing that "
            "centres, scales or bins. Put a column with brackets or signs in its name in backticks"
        )
