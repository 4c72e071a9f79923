"""Fits YAML values to file models, and finds every problem of a file in one go."""

from collections.abc import Callable

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from omni.core.errors import Diagnostic, Invalid
from omni.spec.misfits import Misfit, explain
from omni.spec.place import MAX_PROBLEMS, Map, Place, Seq


def fit[M: BaseModel](model: type[M], place: Place, report: Callable[[Diagnostic], None]) -> M | None:
    """Reports what does not fit and takes it out of `place`, so that later checks can still go over the rest.

    None when nothing is left that could be a model.
    """
    failed = False
    while True:
        try:
            return model.model_validate(place.value)
        except ValidationError as error:
            misfits = [Misfit.locate(place, detail) for detail in error.errors(include_url=False)]

        fresh = [misfit for misfit in misfits[:MAX_PROBLEMS] if not _follows_from_another(misfit.detail, failed)]
        for misfit in fresh:
            problem = explain(model, misfit)
            if problem:
                report(problem)
                failed = failed or problem.severity == "error"

        if len(misfits) > MAX_PROBLEMS:
            report(place.problem("limit", f"more than {MAX_PROBLEMS} problems in one file"))
            return None
        if any(not misfit.keys for misfit in misfits):
            return None  # The whole file does not fit.
        _prune(misfits)


def require[M: BaseModel](model: type[M], place: Place) -> M:
    """Raises `Invalid` with every problem."""
    problems: list[Diagnostic] = []
    value = fit(model, place, problems.append)
    if value is None or any(problem.severity == "error" for problem in problems):
        raise Invalid(problems)
    return value


def _follows_from_another(detail: ErrorDetails, failed: bool) -> bool:
    """Whether something is lacking only because a faulty part, reported on its own, was left out."""
    if detail["type"] == "missing":
        return failed
    if detail["type"] == "too_short":
        return failed or bool(detail["input"])
    return False


def _prune(misfits: list[Misfit]) -> None:
    """Removes each faulty value once. A list loses its later items first, so that the other indexes hold."""
    doomed = {(id(misfit.holder), misfit.keys[-1]): misfit.holder for misfit in misfits}
    for holder_id, key in sorted(doomed, reverse=True):
        holder = doomed[holder_id, key]
        del holder[key]
        if isinstance(holder, Map | Seq):
            del holder.marks[key]
        if isinstance(holder, Map):
            holder.pruned = True
