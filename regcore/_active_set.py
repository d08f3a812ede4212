"""An exact solver for ½‖y − Zβ‖² + l1·‖β‖₁ + ½·l2·‖β‖².

Once the nonzero coefficients and their signs are known, the optimum is one linear solve. The solver guesses
them from the gradient, solves, and stops early where a coefficient would change sign (the feature-sign
search of Lee, Battle, Raina and Ng, adding several columns at a time). Unlike coordinate descent, it does not
slow down on correlated columns, and along a path it needs about one solve for each penalty.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dposv

from ._errors import ConvergenceError
from ._types import Array, Index

# Damps each step, not the solution, so that redundant columns leave the system solvable.
_DAMPING = 1e-11
# The optimality conditions hold to this share of ‖zⱼ‖·‖y‖.
_TOLERANCE = 1e-12


class ActiveSet:
    """One least-squares problem, to be solved at several penalties."""

    def __init__(self, Z: Array, y: Array) -> None:
        self.y, self.Z, self.cross, self.squares = y, Z[:, :0], np.empty(0), np.empty(0)
        self.gram: Array | None = np.empty((0, 0))
        self.add(Z)

    def add(self, new: Array) -> None:
        """Append columns to Z."""
        old = self.Z
        self.Z = np.hstack([old, new]) if old.size else new
        self.cross = np.append(self.cross, self.y @ new)
        self.squares = np.append(self.squares, np.einsum("ij,ij->j", new, new))
        self.tolerance = _TOLERANCE * np.sqrt(self.squares * (self.y @ self.y))
        if self.gram is None or self.Z.shape[1] > 2 * len(new):
            self.gram = None
        else:
            edge = old.T @ new
            self.gram = np.block([[self.gram, edge], [edge.T, new.T @ new]])

    def path(self, l1s: Array, l2s: Array) -> Array:
        """The solutions, in columns, each found from the one before."""
        betas, beta = np.empty((len(self.cross), len(l1s))), np.zeros(len(self.cross))
        for at, (l1, l2) in enumerate(zip(l1s.tolist(), l2s.tolist(), strict=True)):
            betas[:, at] = beta = self.solve(beta, l1, l2)
        return betas

    def solve(self, beta: Array, l1: float, l2: float) -> Array:
        """The optimum, starting from `beta`, which is overwritten."""
        for _ in range(200 + 20 * len(beta)):
            pull = self._pull(beta, l2)
            signs = np.sign(beta)
            zero = signs == 0
            excess = np.abs(pull - l1 * signs) - l1 * zero - self.tolerance
            if excess.max(initial=0.0) <= 0:
                return beta
            entering = np.flatnonzero(zero & (excess > 0))
            if len(entering) > 10:
                most = max(10, np.count_nonzero(beta) // 4)
                entering = entering[np.argsort(-excess[entering])[:most]]
            signs[entering] = np.sign(pull[entering])
            while not self._descend(beta, signs, pull, l1, l2):
                pull, signs = self._pull(beta, l2), np.sign(beta)
        raise ConvergenceError(
            "the columns are too collinear for the lasso to converge; centre and standardise them"
        )

    def _pull(self, beta: Array, l2: float) -> Array:
        """Minus the gradient of the smooth part."""
        pull: Array = (
            (self.y - self.Z @ beta) @ self.Z if self.gram is None else self.cross - self.gram @ beta
        )
        return pull - l2 * beta if l2 else pull

    def _descend(self, beta: Array, signs: Array, pull: Array, l1: float, l2: float) -> bool:
        """Move towards the optimum for these signs. False if a coefficient reached zero on the way."""
        while len(active := np.flatnonzero(signs)):
            start, sign = beta[active], signs[active]
            slope = pull[active] - l1 * sign
            step = self._newton(active, slope, l2)
            crossing = (start + step) * sign < 0
            if not crossing.any():
                beta[active] += step
                break
            if (refused := crossing & (start == 0)).any():
                signs[active[refused]] = 0.0
                continue
            shares = np.divide(-start, step, out=np.full(len(step), np.inf), where=crossing)
            share = shares.min()
            # Stopping every crossing coefficient at zero saves many solves, if it is the better move.
            jump = np.zeros(len(beta))
            jump[active] = np.where(crossing, -start, step)
            bend = np.square(self.Z @ jump).sum() if self.gram is None else jump @ self.gram @ jump
            jump_gain = slope @ jump[active] - (bend + l2 * jump @ jump) / 2
            if jump_gain > (slope @ step) * share * (1 - share / 2):
                beta += jump
            else:
                beta[active] = np.where(shares == share, 0.0, start + share * step)
            return False
        return True

    def _newton(self, active: Index, slope: Array, l2: float) -> Array:
        ridge = l2 + _DAMPING * self.squares[active]
        if self.gram is not None:
            system = self.gram.take(active, axis=0).take(active, axis=1)
        elif l2 and len(active) > 2 * len(self.Z):
            # Woodbury's identity keeps the system as small as the number of rows.
            Z = self.Z[:, active]
            scaled = Z / ridge
            step: Array = (
                slope / ridge - np.linalg.solve(scaled @ Z.T + np.eye(len(Z)), scaled @ slope) @ scaled
            )
            return step
        else:
            Z = self.Z[:, active]
            system = Z.T @ Z
        system.flat[:: len(active) + 1] += ridge
        return np.asarray(dposv(system.T, slope, overwrite_a=True, lower=True)[1])
