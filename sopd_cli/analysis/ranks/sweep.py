"""Fitting one tensor at several ranks, in a way that can be interrupted and taken up again.

An unfinished sweep is the unfinished result of the rank in hand, whose `ranks` are the finished
ones. The search asks for the same ranks again when it resumes, and is handed those at once.

A rank that is unlikely to be chosen may be *scouted*: one start, grown from the rank below, runs to
a loose tolerance. That tells its gain in a fraction of a search's time.
"""

from collections.abc import Callable
from dataclasses import replace

from sopd_cli.analysis.residuals import core_consistency
from sopd_cli.models import cp
from sopd_cli.models.cp.growth import Lineage
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.problem import Problem
from sopd_cli.models.relay import Relay
from sopd_cli.models.result import Result
from sopd_cli.monitor import Interrupted, Monitor, Progress
from sopd_cli.status import Status

SCOUT_TOL = 1e-4
SCOUTED = "This rank was only scouted; give it as --rank for its best model."

type FitRank = Callable[[Problem, int, CpSettings, Monitor, Result | None, Lineage], Result]


def _is_scouted(model: Result) -> bool:
    return model.details.get("scouted", False)


class Sweep:
    def __init__(
        self,
        problem: Problem,
        settings: CpSettings,
        monitor: Monitor,
        resume: Result | None = None,
        fit_rank: FitRank = cp.fit_rank,
    ) -> None:
        self.problem, self.settings, self.monitor = problem, settings, monitor
        self._fit_rank = fit_rank
        self.models: dict[int, Result] = {}
        self.warnings: list[str] = []  # about the sweep as a whole
        ranks = settings.rank if isinstance(settings.rank, tuple) else ()
        self.lineage = Lineage(ranks, may_grow=settings.starts is None)
        self.earlier = {} if resume is None else dict(resume.ranks)
        if resume is not None and resume.checkpoint:
            assert isinstance(resume.rank, int)
            self.earlier[resume.rank] = replace(resume, ranks={})

    def fit(self, rank: int, may_scout: bool = False) -> Result:
        """A scout gives way to a full search, and never the reverse."""
        if not may_scout:
            for known in self.models, self.earlier:
                if rank in known and _is_scouted(known[rank]):
                    del known[rank]
        if rank not in self.models:
            earlier = self.earlier.get(rank)
            is_done = earlier is not None and not self._may_go_on(earlier)
            scouts = _is_scouted(earlier) if earlier else may_scout and self._can_scout(rank)
            self.models[rank] = earlier if earlier and is_done else self._fit(rank, earlier, scouts)
            self.earlier.pop(rank, None)
            if not is_done and self.monitor.wants_checkpoint():
                self.monitor.save_checkpoint(self.unfinished())
        return self.models[rank]

    def reaches(self, rank: int, error: float) -> bool:
        """Whether a scout does. If not, it is set aside, and is no part of the result."""
        if self.fit(rank, may_scout=True).relative_error > error:
            self.earlier[rank] = self.models.pop(rank)
        return rank in self.models

    @property
    def scouted(self) -> list[int]:
        return sorted(rank for rank, model in self.models.items() if _is_scouted(model))

    def _can_scout(self, rank: int) -> bool:
        """Where the search is left to us, and its plan can grow the model below."""
        settings, tensor = self.settings, self.problem.tensor
        is_ours = (settings.method, settings.init, settings.starts) == ("auto", "auto", None)
        is_afresh = settings.basis or settings.orthogonal or tensor.streamed
        return is_ours and not is_afresh and len(tensor.shape) > 2 and rank > 1

    def _may_go_on(self, model: Result) -> bool:
        limit = model.options["max_iterations"]
        if Status(model.status).is_cut_short(model.iterations, limit):
            return limit < self.settings.max_iterations
        return model.status == Status.INTERRUPTED

    def _fit(self, rank: int, earlier: Result | None, scouts: bool) -> Result:
        def labelled(progress: Progress) -> Progress:
            return progress._replace(stage=f"{self.lineage.name(rank)}: {progress.stage}")

        def marked(model: Result) -> Result:
            if scouts:
                model.details["scouted"] = True
                model.warnings.append(SCOUTED)
            return model

        def checkpoint(model: Result) -> Result:
            return self.unfinished(marked(model))

        if self.models and self.monitor.should_stop():
            raise Interrupted
        self.lineage.parent = self.models.get(rank - 1)
        settings = replace(self.settings, rank=rank)
        if scouts:
            settings = replace(settings, starts=1, tol=max(settings.tol, SCOUT_TOL))
        if settings.target_error is not None and settings.method == "auto":
            # A rank that can't meet the target has still converged, and one that can is finished.
            settings = replace(settings, target_error=None)
        relay = Relay(self.monitor, progress=labelled, checkpoint=checkpoint)
        model = marked(self._fit_rank(self.problem, rank, settings, relay, earlier, self.lineage))
        model.options, self.earlier[rank] = settings.options() | model.options, model
        if model.status == Status.INTERRUPTED:
            raise Interrupted
        model.details["core_consistency"] = core_consistency(model, self.problem.given)
        return model

    def unfinished(self, current: Result | None = None) -> Result:
        """The state of the sweep as a result, or `Interrupted` if there is no model yet."""
        known = self.earlier | self.models
        finished = {
            rank: model
            for rank, model in sorted(known.items())
            if model.status != Status.INTERRUPTED
        }
        current = current or next((own for own in known.values() if own.checkpoint), None)
        if current is None and not finished:
            raise Interrupted
        root = current or finished[max(finished)]
        return replace(root, status=Status.INTERRUPTED.value, ranks=finished)
