from drivewatch.host.decision import Argmax
from drivewatch.host.phases.plan import Plan


def lay_out(plan: Plan, rule: Argmax) -> None:
    plan.settings("argmax", heads=len(rule.classes), classes=rule.classes, min_lead=rule.min_lead)
