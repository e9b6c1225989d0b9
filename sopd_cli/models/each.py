"""Many small tensors in one array, fitted a block at a time, each with its own status.

A model that can (`Settings.in_lockstep`) advances a whole block at once. Others, and tensors with
gaps, are fitted one by one. The logs keep one row per tensor: where its winning start ended.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod
from time import perf_counter
from types import ModuleType

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.algebra.trees import map_leaves, take
from sopd_cli.errors import MemoryShortage, SopdError, UsageError
from sopd_cli.machine import PROCESS_BYTES, Budget, require_memory
from sopd_cli.models.relay import Relay
from sopd_cli.models.result import SCALARS, Result
from sopd_cli.models.settings import Settings
from sopd_cli.monitor import Interrupted, Monitor, Progress
from sopd_cli.status import UNCONVERGED, Status
from sopd_cli.tensors.asymmetry import SYMMETRIC, Asymmetry, typical_symmetry
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.diagonal import diagonal_warnings
from sopd_cli.tensors.labels import label_places
from sopd_cli.tensors.opening import check_entries, open_dense
from sopd_cli.tensors.stored import StoredArray

BLOCK_ENTRIES = 1 << 20
BLOCK_TENSORS = 4096
BLOCK_COPIES = 16  # that a fit in lockstep takes, where factors rival their small tensors
NARROW_BLOCK_ENTRIES = 1 << 17  # where memory is short
ALONE_TENSORS = 16  # in a block whose tensors are fitted one by one
NAMED_FAILURES = 5
TEXT = "U14"  # holds any status or stage
TABLES = ("factors", "arrays", "convergence", "starts")
UNFINISHED = (Status.INTERRUPTED.value, Status.MAX_ITERATIONS.value)

type Part = tuple[Array, Result | str]  # some tensors' places, and their models or why one has none


def fit_each(
    model: ModuleType, data: Data, settings: Settings, monitor: Monitor, resume: Result | None
) -> Result:
    check_entries(data.entries, each=True)
    count, size = data.entries.shape[0], prod(data.entries.shape[1:])
    if isinstance(data.entries, StoredArray):
        raise SopdError("--each needs an array that fits in memory; save it in smaller parts")
    if not isinstance(data.entries, np.ndarray):
        what = "--each fits full arrays, and this list as one"
        require_memory(8 * count * size, what, settings.resources.max_memory)
        data = replace(data, entries=data.expanded())
    width = min(max(BLOCK_ENTRIES // size, 1), BLOCK_TENSORS)
    stacker = _Stacker(model, data, settings, monitor, resume, width)
    pending = np.arange(count)
    if resume is not None:
        pending = pending[np.isin(resume.status, UNFINISHED)]
    spare = room_beside(data, settings.resources.max_memory)
    affordable = max(spare // (8 * BLOCK_COPIES), NARROW_BLOCK_ENTRIES) // size
    step = max(min(width, affordable if settings.in_lockstep else ALONE_TENSORS), 1)
    blocks = [pending[at : at + step] for at in range(0, len(pending), step)]
    done = count - len(pending)
    monitor.report(Progress("each", done=done, total=count, unit="tensors"))
    try:
        for block, parts in zip(blocks, monitor.map(stacker.fit_within, blocks), strict=True):
            stacker.keep(parts)
            done += len(block)
            monitor.report(Progress("each", done=done, total=count, unit="tensors"))
            if monitor.should_stop():
                break
            if monitor.wants_checkpoint() and stacker.whole is not None:
                monitor.save_checkpoint(stacker.result())
    except MemoryShortage as shortage:
        shortage.partial = None if stacker.whole is None else stacker.result()
        raise
    if stacker.whole is None and len(stacker.failures) < count:
        raise Interrupted
    return stacker.result()


def blocks_side_by_side(data: Data, limit: int | None) -> int:
    """How many processes, each with a block of its own, the memory beside a stack holds."""
    count, size = data.entries.shape[0], prod(data.entries.shape[1:])
    block = max(min(BLOCK_ENTRIES, size * min(count, BLOCK_TENSORS)), size)
    return room_beside(data, limit) // (PROCESS_BYTES + 8 * BLOCK_COPIES * block)


def room_beside(data: Data, limit: int | None) -> int:
    return Budget(limit, data.budget().held + 8 * prod(data.entries.shape) * data.is_sparse).spare


class _Stacker:
    """Fits blocks and files their results under the tensors' places."""

    def __init__(
        self,
        model: ModuleType,
        data: Data,
        settings: Settings,
        monitor: Monitor,
        resume: Result | None,
        width: int,
    ) -> None:
        self.model, self.data = model, data
        self.monitor = Relay(monitor)  # within a block there is nothing to report or save
        self.options = settings.options()
        if settings.symmetry is None and settings.measures_symmetry:
            settings = replace(settings, symmetry=_measured_spec(data, settings, width))
        if settings.symmetry is not None:
            parse_symmetry(settings.symmetry).sizes(data.entries.shape[1:])
        self.settings, self.init = settings, None
        if isinstance(settings.init, Result) and settings.init.each:
            self.init = _in_order(settings.init, data)
            self.settings = replace(settings, init="auto")  # for tensors that it has no model of
        self.whole = None if resume is None else _map_arrays(_writable_copy, resume)
        self.failures: dict[int, str] = {}
        self.doubts: dict[str, list[int]] = {}  # the tensors that gave each warning
        self.share: int | None = None

    def fit_within(self, members: Array, share: int | None = None) -> list[Part]:
        """A worker changes its own copy of this object, to keep to its share of the memory."""
        if share is not None:
            resources = replace(self.settings.resources, max_memory=share)
            self.settings, self.share = replace(self.settings, resources=resources), share
        return self.fit_block(members)

    def fit_block(self, members: Array) -> list[Part]:
        """What is finished before any request to stop. It may run in another process."""
        parts: list[Part] = []
        together = np.zeros(len(members), bool)
        if self.settings.in_lockstep:
            together = self._are_plain(members)
        if self.init is not None:
            together &= np.isfinite(self.init.relative_error[members])
        with suppress(Interrupted):
            if together.any():
                chosen = members[together]
                block = Data(self._block(chosen).entries, labels=self.data.labels)
                settings = self._settings_for(chosen)
                parts.append((chosen, self.model.fit(block, settings, self.monitor, None)))
            for member in members[~together]:
                parts.append((np.array([member]), self._fit_alone(int(member))))
        return parts

    def keep(self, parts: list[Part]) -> None:
        for members, part in parts:
            if isinstance(part, str):
                self.failures[int(members[0])] = part
            else:
                self._file(members, part)
                own = [(int(members[0]), text) for text in part.warnings if len(members) == 1]
                for member, text in dict.fromkeys([*own, *self._diagonal_doubts(members, part)]):
                    self.doubts.setdefault(text, []).append(member)

    def result(self) -> Result:
        if self.whole is None:
            first, reason = next(iter(self.failures.items()))
            raise SopdError(f"no tensor could be fitted; for tensor {first}, {reason}")
        whole = replace(self.whole, options=self.options)
        whole.status[list(self.failures)] = Status.FAILED.value
        if 0 in self.data.labels:
            whole.labels["member"] = self.data.labels[0]
        notes = [
            f"Tensor {n} failed: {why}." for n, why in list(self.failures.items())[:NAMED_FAILURES]
        ]
        earlier = [note for note in whole.warnings if note.startswith("Tensor ")]
        tallies = [
            f"{tally} of {len(whole.status)} tensors are {status}. {status.advice(whole.model)}"
            for status in UNCONVERGED
            if (tally := int((whole.status == status.value).sum()))
        ]
        caveats = [text for text in _caveats(whole, self.doubts) if text not in earlier]
        whole.warnings = [*self.data.warnings, *earlier, *notes, *tallies, *caveats]
        return whole

    def _diagonal_doubts(self, members: Array, part: Result) -> Iterator[tuple[int, str]]:
        """A fit in lockstep gives none. Only a diagonal with equal ends can be constant."""
        if not self.settings.in_lockstep:
            return
        symmetry = parse_symmetry(part.symmetry)
        first, last = (self.data.entries[members, *[end] * symmetry.order] for end in (0, -1))
        for member in members[(first == last) & (part.norm > 0)]:
            for text in diagonal_warnings(self.data.members(member), symmetry, ()):
                yield int(member), text

    def _block(self, members: Array) -> Data:
        """A lone tensor may be large, so it is not copied."""
        if len(members) > 1:
            return self.data.members(members)
        own = self.data.members(int(members[0]))
        return Data(own.entries[None], None if own.observed is None else own.observed[None])

    def _are_plain(self, members: Array) -> Array:
        """Which tensors are complete, finite and as symmetric as the spec says."""
        block, spec = self._block(members), self.settings.symmetry
        is_usable = np.isfinite(block.entries)
        if block.observed is not None:
            is_usable &= block.observed
        plain = is_usable.reshape(len(members), -1).all(axis=1)
        if plain.any() and spec and not self.settings.symmetrize:
            entries = block.entries if plain.all() else block.entries[plain]
            figures = Asymmetry(open_dense(entries)).of(parse_symmetry(spec))
            plain[plain] = figures <= SYMMETRIC
        return plain

    def _fit_alone(self, member: int) -> Result | str:
        if self.monitor.should_stop():
            raise Interrupted
        began, settings = perf_counter(), replace(self._settings_for(member), each=False)
        data = self.data.member(member, settings.resources.max_memory)
        data.labels = {mode - 1: names for mode, names in self.data.labels.items() if mode}
        data.has_uneven_sums = self.data.has_uneven_sums
        if self.share is not None:
            data.site.held = 0  # the stack is outside the shares
        try:
            result = self.model.fit(data, settings, self.monitor, None)
        except UsageError, MemoryShortage:  # no fault of this tensor
            raise
        except SopdError as error:
            return str(error)
        if result.status == Status.INTERRUPTED:
            raise Interrupted
        result.seconds = perf_counter() - began
        result.convergence = {name: column[-1:] for name, column in result.convergence.items()}
        result.starts = {name: np.array([getattr(result, name)]) for name in result.starts}
        return _map_arrays(lambda array: array[None], result)

    def _settings_for(self, members: Array | int) -> Settings:
        if self.init is None or not np.isfinite(self.init.relative_error[members]).all():
            return self.settings
        return replace(self.settings, init=_members_of(self.init, members))

    def _file(self, members: Array, part: Result) -> None:
        if self.whole is None:
            self.whole = _map_arrays(lambda array: _blank(array, len(self.data.entries)), part)
            self.whole.status[:] = Status.INTERRUPTED.value
            self.whole.details, self.whole.warnings = {}, []
        for name, values in _arrays(part).items():
            for target, source in _pairs(getattr(self.whole, name), values):
                if target.shape[1:] != source.shape[1:]:
                    raise UsageError("--each needs the same rank for every tensor; give one --rank")
                target[members] = source


def _in_order(init: Result, data: Data) -> Result:
    if len(init.status) != len(data.entries):
        raise SopdError(f"--init holds {len(init.status)} models; give one, or one per tensor")
    order = label_places(data.labels.get(0, []), init.labels.get("member", []))
    is_matched = sorted(order) == list(range(len(data.entries)))
    return _members_of(init, np.array(order)) if is_matched else init


def _members_of(stack: Result, members: Array | int) -> Result:
    return _map_arrays(lambda array: take(array, members), stack)


def _measured_spec(data: Data, settings: Settings, width: int) -> str:
    sample = data.entries[:: max(len(data.entries) // width, 1)]
    if data.observed is None and not settings.ignore_diagonal and not np.isnan(sample).any():
        return typical_symmetry(open_dense(np.nan_to_num(sample, posinf=0, neginf=0))).spec
    from sopd_cli.models.gaps import commonest_symmetry

    return commonest_symmetry(data, settings).spec


def _caveats(whole: Result, doubts: dict[str, list[int]]) -> list[str]:
    """What the tensors would each have warned of."""
    has_nan = [np.isnan(factor).any(axis=(1, 2)) for factor in whole.factors.values()]
    has_blank_row = np.any(has_nan, axis=0) & np.isfinite(whole.relative_error)
    findings = {"a slice with nothing observed, whose row of the factor is NaN": has_blank_row}
    if whole.model == "cp":
        is_damped = whole.convergence["stage"][:, -1] == "ridge"
        findings["entries of a factor that the gaps hide, which are drawn toward zero"] = is_damped
    if whole.options.get("nonnegative") and whole.weights is not None:
        findings["a component that --nonnegative left at weight 0"] = (whole.weights == 0).any(1)
    is_tallied = np.any(list(findings.values()), axis=0)
    advice = {status.advice(whole.model) for status in UNCONVERGED}
    others = [
        f"Tensor {first}{f' and {len(rest)} more' * bool(rest)}: {text}"
        for text, (first, *rest) in doubts.items()
        if text not in advice and not is_tallied[[first, *rest]].all()
    ]
    return [
        f"{found.sum()} of {len(found)} tensors, first tensor {found.argmax()}, have {what}."
        for what, found in findings.items()
        if found.any()
    ] + others[:NAMED_FAILURES]


def _arrays(result: Result) -> dict:
    names = (*SCALARS, *TABLES) if result.weights is None else (*SCALARS, *TABLES, "weights")
    values = {name: getattr(result, name) for name in names}
    return values | {name: np.asarray(values[name]) for name in SCALARS}


def _map_arrays(function: Callable[[Array], Array], result: Result) -> Result:
    return replace(result, **map_leaves(function, _arrays(result)))


def _pairs(targets: dict | Array, sources: dict | Array) -> list[tuple[Array, Array]]:
    if isinstance(targets, dict):
        return [(targets[name], sources[name]) for name in targets if name in sources]
    return [(targets, np.asarray(sources))]


def _writable_copy(array: Array) -> Array:
    return array.astype(TEXT if array.dtype.kind == "U" else array.dtype)


def _blank(like: Array, count: int) -> Array:
    """Room for `count` members, marked as not fitted."""
    shape = (count, *like.shape[1:])
    if like.dtype.kind == "U":
        return np.zeros(shape, TEXT)
    return np.full(shape, np.nan if like.dtype.kind == "f" else 0, like.dtype)
