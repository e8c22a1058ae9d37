"""What a bundle's metrics say of its worth, as `train` and `evaluate` show it."""

from collections.abc import Iterator, Mapping
from typing import Any

SCORED = {"int8": "int8 monitor", "float": "float network", "baseline": "plain baseline"}


def summary(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "data": metrics["data"],
        "records": metrics["records"]["test"],
        "accuracy": {name: metrics[name]["accuracy"] for name in SCORED},
        "sensitivity": metrics.get("sensitivity"),
    }


def summary_lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    scores = ", ".join(f"{name} {metrics[name]['accuracy']:.2%}" for name in SCORED)
    yield f"Accuracy in training, on {metrics['records']['test']} test records ({metrics['data']}): {scores}"
    if not (found := metrics.get("sensitivity")):
        return
    yield f"With the sensors changed, on a sample of {found['records']} of them:"
    yield f"  {'':<14}{'right':>8}{'refused':>9}{'WRONG':>8}"
    for trial in found["trials"]:
        remarks = [f"refused mostly as {trial['reason']}"] if trial["reason"] else []
        if trial.get("false_alarms"):
            remarks.append(f"false alarm in {trial['false_alarms']:.1%} of healthy records")
        shares = "{right:>8.1%}{refused:>9.1%}{wrong:>8.1%}".format_map(trial)
        yield f"  {trial_name(trial):<14}{shares}  {'; '.join(remarks)}".rstrip()


def trial_name(trial: Mapping[str, Any]) -> str:
    return f"{trial['change']} {trial['level']:.0%}" if trial["level"] else "unchanged"
