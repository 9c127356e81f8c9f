"""What a case may ask of a model beyond its budgets: a score on a data set, and few operators on the CPU."""

from collections.abc import Mapping, Sequence
from typing import Any

from sdk.commands.declaring import declarations
from sdk.commands.option_groups import ReadingOptions
from sdk.commands.options import DeployOptions, EvaluateOptions
from sdk.data import are_files
from sdk.errors import UserError
from sdk.report.schema import Report

READING = [each.name for each in declarations(ReadingOptions)]
_OF_DEPLOY = {each.name for each in declarations(DeployOptions)}
_OF_EVALUATE = {each.name: each for each in declarations(EvaluateOptions)}
SCORING = {name: each for name, each in _OF_EVALUATE.items() if name not in _OF_DEPLOY}
SCORES = ("accuracy", "top_k", "mean_absolute_error", "rms_error", "largest_error")


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Return the options of the deploy, and those of the evaluation if there is `data` to evaluate on."""
    if options.get("data") is None:
        if unused := [name for name in SCORING if options.get(name) is not None]:
            raise UserError(f"`{unused[0]}` needs labelled samples. Give `data`.")
        return {name: value for name, value in options.items() if name not in SCORING}, None
    if options.get("no_run"):
        raise UserError("`data` needs a run. Leave out `no_run`.")
    reads = options.get("input") is not None or options.get("camera") or are_files(options.get("calibrate"))
    left_out = [*SCORING, *READING * (not reads)]
    return (
        {name: value for name, value in options.items() if name not in left_out},
        {name: value for name, value in options.items() if name in _OF_EVALUATE},
    )


def forbidden_on_cpu(report: Report, allowed: str | Sequence[str]) -> list[str]:
    """Name each operator that the CPU runs though its kind is not allowed there, with the reason."""
    kinds = {kind.upper() for kind in ([allowed] if isinstance(allowed, str) else allowed)}
    return [
        f"{each.op} (operator {each.index}, {each.name}) is on the CPU: {each.reason}"
        for each in report.operators
        if each.device == "cpu" and each.op.upper() not in kinds
    ]
