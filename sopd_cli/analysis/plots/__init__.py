"""Figures of results. Each kind is a function from a result to a `Panel`, or to None."""

from collections.abc import Callable

from matplotlib.figure import Figure

from sopd_cli.analysis.diagnostics import tensor_adds_slices
from sopd_cli.analysis.plots import convergence, factors, models, ranks
from sopd_cli.analysis.plots.canvas import Panel, compose
from sopd_cli.errors import SopdError
from sopd_cli.models.result import Result

KINDS: dict[str, Callable[[Result], Panel | None]] = {
    "ranks": ranks.sweep,
    "space": models.space,
    "sources": models.sources,
    "factors": factors.factors,
    "relations": models.relations,
    "core": models.core,
    "slices": factors.slices,
    "errors": convergence.errors,
    "convergence": convergence.history,
}


def panels_of(result: Result) -> dict[str, Panel]:
    """Every kind that the result has something for."""
    plans = {kind: plan for kind, plan in KINDS.items() if result.each == (kind == "errors")}
    return {kind: panel for kind, plan in plans.items() if (panel := plan(result))}


def usual_panels(result: Result) -> dict[str, Panel]:
    """Without a log of one row, which shows something only beside other results'."""
    panels = panels_of(result)
    if len(result.convergence.get("stage", ())) == 1:
        panels.pop("convergence", None)
    return panels


def figure_of(results: dict[str, Result], kinds: tuple[str, ...] = ()) -> Figure:
    """By default, everything about one result or the convergence of several, given by name."""
    if unknown := set(kinds) - set(KINDS):
        raise SopdError(f"{unknown.pop()!r} is no kind of plot; choose from {', '.join(KINDS)}")
    is_single = len(results) == 1
    available = {name: panels_of(result) for name, result in results.items()}
    panels = []
    usual = usual_panels(*results.values()) if is_single else ["convergence"]
    for kind in kinds or usual:
        for name, own in available.items():
            if kind not in own:
                choices = f"give --kind {' or '.join(own)}" if own else "it holds no finite model"
                if kind == "slices" and tensor_adds_slices(results[name]):
                    choices += ", or its tensor as --tensor"
                raise SopdError(f"{name} has no {kind} to plot; {choices}")
        if is_single:
            panels += [own[kind] for own in available.values()]
        elif kind == "convergence":
            panels.append(convergence.overlay(results))
        else:
            panels += [own[kind].named(name) for name, own in available.items()]
    if not panels:
        raise SopdError("the result holds nothing to plot; `sopd export` gives its arrays")
    return compose(panels)
