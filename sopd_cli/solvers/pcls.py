"""Partial column-wise least squares (Li, Navasca and Glenn), for any symmetry.

Take the modes of one shared letter as a group, and let B hold the Khatri-Rao product of the other
modes' factors. Removing those modes with a pseudo-inverse, Y = (BBᵀ)⁻¹ B T, leaves one small
symmetric tensor Yᵣ per component, which equals ±aᵣ⊗…⊗aᵣ at a solution. So each aᵣ is fitted to its
own Yᵣ, and unshared factors follow by least squares. This needs B of full rank.

Far from a solution B is ill-conditioned, so every Yᵣ resembles its weakest direction and the rows
chase each other. The pseudo-inverse is therefore damped in proportion to the squared error, which
changes nothing at an exact solution.

Where the other modes can't give that, as in `iiii`, the group is half of the letter's modes and B
is left free, as the least-squares partner of the group. The paper keeps B orthogonal in a whitened
basis instead, which requires positive weights.

`pcls` fits aᵣ by the paper's sweep over coordinates. With the others fixed, coordinate m minimises
a quartic whose stationary points solve

    x³ + (‖a‖² − aₘ² − Yₘₘ) x = Σ_{i≠m} Yₘᵢ aᵢ.

aaᵀ can't fit a negative eigenvalue, so Yᵣ is first divided by an estimate of its dominant one, sign
included, and that scale stays in the eliminated factor. `pcls-power` takes one power step, aᵣ ← Yᵣ
aᵣ, in place of the sweep. A group of more than two modes is reduced to a matrix by contracting the
rest with aᵣ. A row that vanishes or repeats another is drawn afresh, and one that stalls on the
weaker sign restarts from Yᵣ's longest row.
"""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, are_repeats, row_norms, unit_rows
from sopd_cli.algebra.cubic import minimise_quartic
from sopd_cli.algebra.products import contract_components, khatri_rao
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.base import Objective
from sopd_cli.objectives.complete import LEAST_DAMPING, invert_gram
from sopd_cli.solvers.als import letters_in_turn
from sopd_cli.solvers.cp_method import CpMethod, CpState, relative_change
from sopd_cli.solvers.method import State, first_state

DAMPING = 2e-3  # of the pseudo-inverse, times the squared error
AT_REST = 0.999  # cosine between a row and its image
DUPLICATE = 1 - 1e-9  # cosine between two components


class Group(NamedTuple):
    modes: tuple[int, ...]
    others: tuple[int, ...]
    has_free_partner: bool


def choose_group(
    symmetry: Symmetry, shape: tuple[int, ...], rank: int, letter: str
) -> Group | None:
    """The modes of a shared letter that PCLS can isolate at this rank, if any."""
    own = symmetry.modes[letter]
    options = [(own, False)] if len(own) < symmetry.order else []
    if len(symmetry.shared) == 1 and len(own) > 2:
        options.append((own[: (len(own) + 1) // 2], True))
    for modes, is_free in options:
        others = tuple(mode for mode in range(symmetry.order) if mode not in modes)
        needed = [others, modes] if is_free else [others]
        if all(symmetry.dimension(shape, side) >= rank for side in needed):
            return Group(modes, others, is_free)
    return None


class PclsPower(CpMethod):
    name = "pcls-power"

    def start(self, objective: Objective, factors: Factors) -> CpState:
        evaluation = objective.evaluate(objective.unit_point(factors), slope=False)
        return first_state(evaluation, np.zeros(len(evaluation.loss), int))

    def step(self, objective: Objective, state: CpState) -> CpState:
        factors, steps = objective.factors(state.at), state.memory + 1
        symmetry, rank = objective.symmetry, state.at.point.shape[1]
        damping = DAMPING * state.loss[:, None, None] ** 2 + LEAST_DAMPING
        for letter in letters_in_turn(objective):
            if letter in symmetry.unshared:
                rows = unit_rows(objective.best_factor(letter, factors, {}))
            else:
                group = choose_group(symmetry, objective.tensor.shape, rank, letter)
                assert group is not None
                rows = self.fit_rows(_isolate(objective, factors, group, damping), factors[letter])
            factors[letter] = rows
        _redraw_lost_rows(objective, factors, int(steps[0]))
        evaluation = objective.evaluate(factors, slope=False)
        return State(evaluation, relative_change(state.at.loss, evaluation.loss), steps)

    def fit_rows(self, matrices: Array, rows: Array) -> Array:
        return unit_rows(np.matvec(matrices, rows))


class PclsWhileItGains(PclsPower):
    """For use before a refinement: PCLS isn't least squares, so it stops where the loss rises."""

    def step(self, objective: Objective, state: CpState) -> CpState:
        new = super().step(objective, state)
        gains = new.loss < state.loss
        return prefer(gains, new, state._replace(gain=np.zeros(len(gains)), memory=new.memory))


class Pcls(PclsPower):
    name = "pcls"

    def fit_rows(self, matrices: Array, rows: Array) -> Array:
        rows = _unstalled(matrices, rows)
        image = np.matvec(matrices, rows)
        dominant = np.copysign(row_norms(image) + TINY, np.vecdot(rows, image))
        matrices = matrices / dominant[..., None, None]
        for m in range(rows.shape[-1]):
            rows[..., m] = 0
            linear = np.vecdot(rows, rows) - matrices[..., m, m]
            rows[..., m] = minimise_quartic(linear, np.vecdot(matrices[..., m, :], rows))
        return unit_rows(rows)


def _unstalled(matrices: Array, rows: Array) -> Array:
    """The rows, with the longest row of Y for any that rests on a weaker eigenvector than that."""
    image, lengths = np.matvec(matrices, rows), row_norms(matrices)
    strength = row_norms(image)
    is_at_rest = np.abs(np.vecdot(rows, image)) > AT_REST * strength
    is_stalled = is_at_rest & (lengths.max(axis=-1) > strength)
    places = lengths.argmax(axis=-1)[..., None, None]
    longest = np.take_along_axis(matrices, places, axis=-2)[..., 0, :]
    return np.where(is_stalled[..., None], unit_rows(longest), rows)


def _isolate(objective: Objective, factors: Factors, group: Group, damping: Array) -> Array:
    """Each component's matrix Yᵣ, (fits, rank, size, size), up to its scale."""
    tensor, spec = objective.tensor, objective.symmetry.spec
    own = [factors[spec[mode]] for mode in group.modes]
    if group.has_free_partner:
        gram = (own[0] @ own[0].mT) ** len(own)
        partner = invert_gram(gram, damping) @ tensor.multiply(group.modes, khatri_rao(own))
    else:
        partner = khatri_rao([factors[spec[mode]] for mode in group.others])
    partner = unit_rows(partner)
    terms = tensor.multiply(group.others, invert_gram(partner @ partner.mT, damping) @ partner)
    fits, rank, size = own[0].shape
    matrices = contract_components(terms, [size] * len(own), [*own[2:], None, None])
    return matrices.reshape(fits, rank, size, size)


def _redraw_lost_rows(objective: Objective, factors: Factors, steps: int) -> None:
    grams = [factors[name] @ factors[name].mT for name in objective.letters]
    cosines = np.prod(grams, axis=0)
    is_lost = ~(cosines.diagonal(0, 1, 2) > 0.5) | are_repeats(cosines, DUPLICATE)
    if is_lost.any():
        random = np.random.default_rng(steps)
        for letter in objective.letters:
            fresh = unit_rows(random.standard_normal(factors[letter].shape[1:]))
            factors[letter] = np.where(is_lost[..., None], fresh, factors[letter])
