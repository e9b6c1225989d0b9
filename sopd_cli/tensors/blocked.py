"""A tensor that is never in one piece: each pass is a sum over blocks (`tallies`).

Where a pass means reading a file, passes are the whole cost, so several tallies share one.

- The opening *survey* finds the norm, checks the entries, takes the fingerprint, and projects all
  modes but one on Gaussian vectors, for each mode in turn. Those fibres are the start of a
  compression, and one more projection makes them a sketch that shows the symmetry.
- An evaluation contracts for one letter, solves for its factor, and then contracts for the others.
  Contracting all but one mode of each letter first leaves one small tensor per component, which
  serves every letter. Where that fits in memory an evaluation is one pass, and otherwise two.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from math import prod

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.multilinear import gaussian_probes, on_modes
from sopd_cli.algebra.products import contract_components
from sopd_cli.algebra.symmetry import Symmetry, format_shape
from sopd_cli.machine import blas_threads
from sopd_cli.monitor import Interrupted, Progress
from sopd_cli.tensors import tallies
from sopd_cli.tensors.base import Memo, Tensor, rows_but
from sopd_cli.tensors.blocks import BlockSource, sweep
from sopd_cli.tensors.boxes import Box, extents
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.site import Site
from sopd_cli.tensors.stored import StoredArray, SymmetrizedArray
from sopd_cli.tensors.tallies import Tally

BLOCK_ENTRIES = 1 << 22
BLOCK_COPIES = 3  # of a block that a thread may hold: as stored, widened, and temporaries
RESULT_COPIES = 3  # of a pass's result, while its caller works on it
SPARE_SHARE = 0.25  # of the memory, for the blocks in use, and again for a result that saves passes
SENT_SHARE = 0.01  # of its part of the tensor, the most that a worker sends to save a pass
SMALL_RESULT = 1 << 17  # entries
UPLOAD_THREADS = 8  # enough to fill the bus
SURVEY_FIBRES = 256
SURVEY_WIDTHS = range(4, 65)


class BlockedTensor(Tensor):
    multiplies = True

    def __init__(self, array: StoredArray, site: Site) -> None:
        """Its `norms` are unknown until `survey` has run."""
        self.site, self.shape, self.units = site, array.shape, np.ones(1)
        self.source = BlockSource(array, card=site.card)
        self.streamed = not array.in_memory or site.card is not None
        self.fibres: dict[int, Array] = {}  # by mode, from the survey
        spare = self.held_entries = int(SPARE_SHARE * site.room) // 8
        wanted = blas_threads() + (not array.in_memory)
        wanted = wanted if site.card is None else min(wanted, UPLOAD_THREADS)
        smallest = BLOCK_COPIES * max(prod(array.grain), BLOCK_ENTRIES // 4)
        self.threads = min(wanted, max(spare // smallest, 2))
        self.block_entries = min(BLOCK_ENTRIES, spare // (BLOCK_COPIES * self.threads) + 1)
        if site.cluster is not None:
            share = self.size // site.cluster.size + 1
            self.block_entries = min(self.block_entries, share // 4 + 1)
            self.held_entries = min(spare, int(SENT_SHARE * share))
        self.boxes, self.slowest_mode = array.boxes(self.block_entries), array.fastest_first[-1]
        if array.chunks:
            needed = self.threads * prod(array.grain) * (array.dtype.itemsize + 8)
            site.require(needed, f"reading chunks of {format_shape(array.chunks)}")

    def survey(self, instead: Tally | None = None) -> float:
        """Make the opening pass, and return the squared norm. `instead` replaces the sketches."""
        array, probes = self.source.array, self._probes()
        sketches = self._sketches(probes) if self.streamed and not instead else {}
        is_file = not array.in_memory and array.readings == 1
        extras = [tallies.Fingerprint()] * is_file + ([instead] if instead else [])
        squares, *results = self.run(tallies.Squares(), *sketches.values(), *extras)
        self.norms, self.fibres = np.sqrt(squares), dict(zip(sketches, results, strict=False))
        array.known_fingerprint = results[len(sketches)] if is_file else None
        if sketches:
            mode, fibres = next(iter(self.fibres.items()))
            last = on_modes(probes[mode], [mode], len(probes))
            self.sketch = DenseTensor(DenseTensor(fibres).project(last))
        return float(squares[0])

    def rescale(self, unit: float) -> None:
        self.source, self.units = replace(self.source, unit=unit), np.array([unit])

    def _sketches(self, probes: list[Array | None]) -> dict[int, Tally]:
        """By mode, its Gaussian fibres: always for a shortest mode, and for others if they fit."""
        sketches: dict[int, Tally] = {}
        for mode, size in enumerate(self.shape):
            tally = tallies.Projection([*probes[:mode], None, *probes[mode + 1 :]])
            if size == min(self.shape) or self.affords(tally):
                sketches[mode] = tally
        return sketches

    def _probes(self) -> list[Array | None]:
        """Gaussian rows for each mode, enough to leave `SURVEY_FIBRES` along any other."""

        def fibres(width: int) -> int:
            return prod(sorted(min(size, width) for size in self.shape)[:-1])

        enough = min(SURVEY_FIBRES, fibres(SURVEY_WIDTHS[-1]))  # short modes allow no more
        return gaussian_probes(self.shape, next(w for w in SURVEY_WIDTHS if fibres(w) >= enough))

    def affords(self, tally: Tally) -> bool:
        """Whether a result that would merely save passes is small enough to hold and to send."""
        is_thin = tally.part_size(self.boxes[0]) <= max(self.block_entries // 2, SMALL_RESULT)
        return is_thin and prod(tally.shape(self.shape)) * len(self.shape) <= self.held_entries

    def contract(self, rows: Sequence[Array | None]) -> Array:
        (terms,) = self.run(tallies.Contraction(rows))
        return terms.reshape(*terms.shape[:2], -1)

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        def key(names: Sequence[str]) -> tuple[int, ...]:
            return tuple(id(factors[name]) for name in names)

        def others(kept: str) -> list[str]:
            return [name for name in symmetry.letters if name != kept or name in symmetry.shared]

        # The modes that are stored slowest are kept, since blocks are thin along them.
        end = -1 if self.source.array.is_fortran else 0
        kept = {name: modes[end] for name, modes in symmetry.modes.items()}
        if symmetry.shared:
            rows = [None if kept[n] == mode else factors[n] for mode, n in enumerate(symmetry.spec)]
            shape = tallies.Contraction(rows).shape(self.shape)
            if prod(shape) <= self.held_entries:
                if (shared := ("shared", *key(symmetry.shared))) not in memo:
                    memo[shared] = rows, self.contract(rows)  # holding rows keeps their ids unique
                names = sorted(kept, key=kept.__getitem__)
                rest = [None if name == letter else factors[name] for name in names]
                return contract_components(memo[shared][1], shape[2:], rest)
        if (letter, *key(others(letter))) not in memo:
            known = [name for name in symmetry.letters if set(others(name)) <= set(factors)]
            wanted = {
                place: tallies.Contraction(rows_but(kept[name], symmetry, factors))
                for name in known
                if (place := (name, *key(others(name)))) not in memo
            }
            for place, terms in zip(wanted, self.run(*wanted.values()), strict=True):
                memo[place] = dict(factors), terms
        return memo[letter, *key(others(letter))][1]

    def project(self, bases: Sequence[Array | None]) -> Array:
        if (count := max((len(basis) for basis in bases if basis is not None), default=1)) > 1:
            each = [[b if b is None else b[[fit % len(b)]] for b in bases] for fit in range(count)]
            return np.concatenate(self.run(*map(tallies.Projection, each)))
        return self.run(tallies.Projection(bases))[0]

    def multiply(self, modes: Sequence[int], block: Array) -> Array:
        terms = block.reshape(*block.shape[:2], *(self.shape[mode] for mode in modes))
        return self.run(tallies.Product(list(modes), terms))[0].reshape(*block.shape[:2], -1)

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        return self.run(tallies.Residual(rows, by_mode))[0]

    def tucker_residual_squares(
        self, core: Array, bases: Sequence[Array], by_mode: int | None = None
    ) -> Array:
        return self.run(tallies.Residual(bases, by_mode, core))[0]

    def swap_squares(self, first: int, second: int) -> Array:
        boxes = self.source.array.mirrored_boxes(self.block_entries // 2 + 1, [(first, second)])
        half = [box for box in boxes if box[first].start <= box[second].start]
        return self.run(tallies.Swap(first, second), boxes=half)[0]

    def symmetrized(self, symmetry: Symmetry) -> BlockedTensor:
        tensor = copy(self)
        tensor.source = replace(self.source, array=SymmetrizedArray(self.source.array, symmetry))
        tensor.boxes = tensor.source.array.boxes(self.block_entries)
        tensor.survey()
        return tensor

    def run(self, *wanted: Tally, boxes: list[Box] | None = None) -> list[Array]:
        """One pass, for any number of tallies."""
        site, array = self.site, self.source.array
        entries = sum(prod(tally.shape(self.shape)) for tally in wanted)
        site.require(8 * RESULT_COPIES * entries, "at this rank, a pass over the tensor")
        boxes = boxes or self._boxes_for(wanted)
        site.passes += array.readings * self.streamed
        progress = _Progress(self, boxes, all(tally.may_stop for tally in wanted))
        progress(None)
        if site.cluster is None:
            results = sweep(self.source, boxes, wanted, self.threads, progress)
        else:
            results = site.cluster.sweep(self.source, boxes, wanted, progress)
        array.check()
        return results

    def _boxes_for(self, wanted: Sequence[Tally]) -> list[Box]:
        """The usual boxes, unless they are so thin in a summed mode that each would expand."""
        tally, usual = wanted[0], self.boxes[0]
        if len(wanted) > 1 or tally.part_size(usual) <= max(prod(extents(usual)), SMALL_RESULT):
            return self.boxes
        others = self.source.array.boxes_along(self.block_entries, tally.summed_modes())
        return others if 2 * tally.part_size(others[0]) < tally.part_size(usual) else self.boxes


class _Progress:
    """Tells the monitor how far a pass has come, and ends the pass if it says so."""

    def __init__(self, tensor: BlockedTensor, boxes: list[Box], may_stop: bool) -> None:
        self.monitor, self.is_heard = tensor.site.monitor, tensor.streamed
        self.stage = f"pass {tensor.site.passes}"
        # A pass that begins after the request belongs to saving the best model.
        self.may_stop = may_stop and not self.monitor.should_stop()
        self.itemsize = tensor.source.array.dtype.itemsize
        self.done, self.total = 0, sum(prod(extents(box)) for box in boxes) * self.itemsize

    def __call__(self, finished: Box | None) -> None:
        if not self.is_heard:
            return
        self.done += 0 if finished is None else prod(extents(finished)) * self.itemsize
        self.monitor.report(Progress(self.stage, done=self.done, total=self.total, unit="bytes"))
        if self.may_stop and self.monitor.should_stop():
            raise Interrupted
