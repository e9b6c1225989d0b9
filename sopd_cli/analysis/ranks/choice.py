"""Choosing a rank from the evidence. The first of these rules that applies decides.

1. The lowest rank that is exact, or meets the target error, and is not degenerate. One that would
   fit any data gives way to a lower rank that the later rules make clear.
2. No component explains more than it would of noise: there is no clear rank.
3. The last component that exceeds noise, where the gains drop to noise at once. If it barely
   does, an elbow below it is likelier, since real noise is uneven.
4. An elbow: a sound rank whose gain dwarfs every later one. Real data ends here, since its residual
   is not white and gains only glide towards noise.
5. The highest sound rank, which is a judgement and so is reported as unclear.

A rank is sound if it exceeds noise, is not degenerate, has a consistent core, and doesn't predict
held-out entries worse than a lower rank.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import TINY
from sopd_cli.analysis.findings import CONSISTENT
from sopd_cli.analysis.ranks.bounds import Freedom
from sopd_cli.analysis.ranks.evidence import Evidence
from sopd_cli.analysis.residuals import EXACT_FIT
from sopd_cli.models.result import Result

UNEVEN_GAIN, CLEAR_GAIN = 1.5, 2.0
GLIDING_GAIN = 3.0  # three gains in a row below this are a glide, not a drop
ELBOW = 5.0  # a gain over the largest later one
CLIFF = 50.0  # the same, where the later ones barely exceed noise and end in it
SPIKE = 2.0  # entries of a component
MIRRORED = 3  # as many times more, since an entry and its mirror make components of four
ROOMY = 200  # times those entries, in a tensor where such a component stands out


class Choice(NamedTuple):
    rank: int
    is_clear: bool
    reason: str


def choose(rows: list[Evidence], freedom: Freedom, target: float | None) -> Choice:
    choice = arrival(rows, freedom, target)
    if choice is None:
        choice = _by_gains(rows)
    elif not choice.is_clear and (lower := [own for own in rows if own.rank < choice.rank]):
        choice = max(choice, _by_gains(lower), key=lambda own: own.is_clear)
    if choice.rank == rows[0].rank > 1 and choice.is_clear:
        return Choice(
            choice.rank,
            False,
            f"Rank {choice.rank} is enough, but no lower one was tried; give --rank auto.",
        )
    return choice


def _by_gains(rows: list[Evidence]) -> Choice:
    return _only_noise(rows) or _noise_floor(rows) or elbow(rows) or _highest_sound(rows)


def arrival(rows: list[Evidence], freedom: Freedom, target: float | None) -> Choice | None:
    goal = max(target or 0, EXACT_FIT)
    row = next((row for row in rows if row.error <= goal and not row.is_degenerate), None)
    if row is None:
        return None
    if goal > EXACT_FIT:
        return Choice(row.rank, True, f"Rank {row.rank} is the lowest that meets the target error.")
    if freedom.left_by(row.rank) < 1 and row.rank > 1:
        reason = (
            f"No clear rank: rank {row.rank} is exact, but has a parameter for every free entry, "
            "so it would fit noise as well; interpret it only if you know that the data is exact."
        )
        return Choice(row.rank, False, reason)
    return Choice(row.rank, True, f"Rank {row.rank} is the lowest that fits exactly.")


def _only_noise(rows: list[Evidence]) -> Choice | None:
    predictions = [row.held_out for row in rows if row.held_out is not None]
    if predictions and min(predictions) >= 1:
        cause = "no model predicts held-out entries better than zeros do"
    elif rows[0].is_noise and all(row.is_noise or row.gain is None for row in rows):
        cause = "no component explains more than it would of pure noise"
    else:
        return None
    return Choice(rows[0].rank, False, f"No clear rank: {cause}; don't interpret the components.")


def _noise_floor(rows: list[Evidence]) -> Choice | None:
    place = max(place for place, row in enumerate(rows) if (row.gain or 0) > 1 or place == 0)
    row, later = rows[place], rows[place + 1 :]
    last_gains = [own.gain or 0 for own in rows[max(place - 2, 0) : place + 1]]
    is_gliding = len(last_gains) == 3 and max(last_gains) < GLIDING_GAIN
    if not later or not later[0].is_noise or row.is_degenerate or is_gliding:
        return None
    if row.gain is not None and row.gain < CLEAR_GAIN:
        if elbow(rows, CLIFF):  # noise that is a little uneven explains such a gain
            return None
        if row.gain < UNEVEN_GAIN and (steep := elbow(rows)):
            reason = (
                f"Rank {steep.rank} is likely but not clear, since components up to {row.rank} "
                "slightly exceed noise, as uneven noise would; see whether new data repeats them."
            )
            return Choice(steep.rank, False, reason)
        reason = (
            f"Rank {row.rank} is likely but not clear, since its last component explains only "
            f"{row.gain:.2g} times what noise could; see whether new data repeats it."
        )
        return Choice(row.rank, False, reason)
    reason = f"Beyond rank {row.rank}, components explain no more than they would of noise."
    return Choice(row.rank, True, reason)


def elbow(rows: list[Evidence], ratio: float = ELBOW) -> Choice | None:
    """Never at rank 1, where a large mean or a common trend always makes one."""
    for row in reversed(sound_rows(rows)):
        later = [own.gain for own in rows if own.rank > row.rank and own.gain is not None]
        if later and row.rank > 1 and (row.gain or 0) > ratio * max(later):
            reason = (
                f"The error falls steeply up to rank {row.rank} and only slowly beyond, and that "
                "model is sound."
            )
            return Choice(row.rank, True, reason)
    return None


def _highest_sound(rows: list[Evidence]) -> Choice:
    if not (sound := sound_rows(rows)):
        reason = "No clear rank: none of these gives a sound model; try lower ranks."
        return Choice(rows[0].rank, False, reason)
    rank = sound[-1].rank
    if rank == rows[-1].rank:
        reason = f"No clear rank: the model still improves at rank {rank}; try higher ranks."
        return Choice(rank, False, reason)
    last = max((row.rank for row in rows if (row.gain or 0) > 1), default=rank)
    beyond = f", though components up to {last} exceed noise" if last > rank else ""
    reason = (
        f"No clear rank: the error falls gradually, and {rank} is the highest with a sound "
        f"model{beyond}; judge by the components in `sopd plot`."
    )
    return Choice(rank, False, reason)


def sound_rows(rows: list[Evidence]) -> list[Evidence]:
    """Where core consistency is unknown, a rank must follow a sound one, and its starts agree."""
    sound: list[Evidence] = []
    best_prediction = float("inf")
    for before, row in zip([None, *rows], rows, strict=False):
        if row.consistency is None:
            follows = before is None or before in sound
            holds = follows and (row.agreed > 1 or row.starts == 1)
        else:
            holds = row.consistency >= CONSISTENT
        if row.held_out is not None:
            holds &= row.held_out < best_prediction
            best_prediction = min(best_prediction, row.held_out)
        if holds and not row.is_degenerate and not row.is_noise:
            sound.append(row)
    return sound


def wary_of_outliers(choice: Choice, model: Result) -> Choice:
    """A component of one entry, with any mirrors, exceeds noise as well as a real one does."""
    if not choice.is_clear or model.relative_error <= EXACT_FIT or model.weights is None:
        return choice
    columns = [np.nan_to_num(model.factors[letter]) for letter in model.symmetry]
    entries = np.prod([1 / ((own**4).sum(axis=0) + TINY) for own in columns], axis=0)
    mirrored = MIRRORED if len(model.factors) < len(model.symmetry) else 1
    is_spike = (entries < SPIKE * mirrored) & (entries * ROOMY < prod(model.shape))
    if not (is_spike := is_spike & (model.weights != 0)).any():
        return choice
    reason = (
        f"Rank {choice.rank} is not clear, since component {is_spike.argmax() + 1} describes "
        "hardly more than one entry; if that is an outlier, set it to NaN and fit again."
    )
    return Choice(choice.rank, False, reason)
