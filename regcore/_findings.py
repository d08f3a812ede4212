"""What a diagnosis says: each kind of failed assumption, what it spoils and its remedy."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import overload

# Each kind, gravest first, with what it spoils and its remedy.
_KINDS = {
    "form": (
        "The coefficients and predictions are biased, and the other checks may be reacting to this.",
        "Add the missing curve or interaction, such as log(x), poly(x, 2) or a:b, or transform the response.",
    ),
    "dependence": (
        "Standard errors, intervals and p-values are wrong, usually too confident.",
        'Use cov="HAC" for rows in time order or cov="cluster" for groups, or add the missing trend.',
    ),
    "spread": (
        "Classical standard errors and prediction intervals are wrong; the coefficients stay unbiased.",
        'Use cov="HC3" for the errors. For prediction intervals, give weights or fit the response\'s log.',
    ),
    "influence": (
        "The coefficients rest on those rows, and the standard errors do not show it.",
        "Check the rows, collect more like them, and report the fit with and without them.",
    ),
    "outliers": (
        "They pull the coefficients and inflate the standard errors.",
        "Check the rows, or use Huber regression.",
    ),
    "collinearity": (
        "Those coefficients are unstable and hard to read one by one; predictions are unharmed.",
        "Drop or combine features, centre them before taking powers or products, or use ridge.",
    ),
    "size": (
        "The fit follows noise, so it will do worse on new rows, and these checks have little power.",
        "Collect more rows, use fewer features, or choose a penalty by cross-validation.",
    ),
    "clusters": (
        "Clustered standard errors are too small with so few.",
        "Collect more groups, and trust only very small p-values.",
    ),
    "normality": (
        "Prediction intervals are wrong, and on few rows so are the tests.",
        "Transform the response, or use Huber regression.",
    ),
}


@dataclass(frozen=True)
class Finding:
    """One failed assumption. `rows` are positions in the input, counting from 0."""

    kind: str
    problem: str
    spoils: str
    remedy: str
    rows: tuple[int, ...] = ()

    @classmethod
    def of(cls, kind: str, problem: str, rows: Sequence[int] = ()) -> Finding:
        """A finding with its kind's usual consequence and remedy."""
        return cls(kind, problem, *_KINDS[kind], tuple(rows))

    def __str__(self) -> str:
        return f"{self.kind.capitalize()}: {self.problem} {self.spoils} {self.remedy}"


@dataclass(frozen=True)
class Diagnosis(Sequence[Finding]):
    """The findings, gravest first, and a `note` on what could not be checked."""

    findings: tuple[Finding, ...]
    note: str = ""

    @classmethod
    def of(cls, findings: Sequence[Finding], note: str) -> Diagnosis:
        """Put the findings in order."""
        return cls(tuple(sorted(findings, key=lambda finding: list(_KINDS).index(finding.kind))), note)

    @overload
    def __getitem__(self, at: int) -> Finding: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Finding]: ...
    def __getitem__(self, at: int | slice) -> Finding | Sequence[Finding]:
        return self.findings[at]

    def __len__(self) -> int:
        return len(self.findings)

    def __str__(self) -> str:
        items = [f"{rank}. {finding}" for rank, finding in enumerate(self.findings, 1)]
        lines = [textwrap.fill(item, 100, subsequent_indent="   ") for item in items]
        return "\n".join([*lines, self.note] if self.note else lines) or "No assumption visibly fails."

    __repr__ = __str__


def for_huber(finding: Finding) -> Finding:
    """The same finding, worded for a Huber fit."""
    if finding.kind in ("dependence", "spread"):
        return replace(finding, remedy=f"Huber's errors do not allow for it. With ols: {finding.remedy}")
    return finding


def for_penalised(finding: Finding) -> Finding:
    """The same finding, worded for a penalised fit."""
    if finding.kind == "dependence":
        spoils = "Cross-validation is too optimistic, and picks too small a penalty."
        return replace(finding, spoils=spoils, remedy="Validate on folds that keep related rows together.")
    if finding.kind == "spread":
        return replace(
            finding,
            spoils="The noisiest rows count for too much.",
            remedy="Give weights, or fit the log of the response.",
        )
    return finding
