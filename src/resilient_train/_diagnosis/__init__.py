"""From a fault to a verdict and advice. The in-process loop and the supervisor share the one table."""

from resilient_train._diagnosis.rules import Phase, Rule, Symptom, Verdict, add_context, context_of
from resilient_train._diagnosis.table import RULES

__all__ = ["RULES", "Phase", "Rule", "Symptom", "Verdict", "add_context", "context_of", "diagnose"]

_RESTART_ALL = (
    "One rank cannot be relaunched alone. To have all ranks relaunched together, put resilient-train run before the "
    "launcher, as in: resilient-train run horovodrun -np 2 python train.py"
)


def diagnose(symptom: Symptom) -> Rule:
    """The first rule that matches. The last rule matches everything.

    A rank that made a new session or process alone would leave the others waiting, so its verdict goes one level up.
    """
    rule = next(rule for rule in RULES if rule.matches(symptom))
    if symptom.in_lockstep and rule.verdict in (Verdict.RETRY, Verdict.ROLL_BACK):
        return rule._replace(verdict=Verdict.RESTART)
    if symptom.in_lockstep and symptom.phase is Phase.EXIT and rule.verdict is Verdict.RESTART:
        return rule._replace(verdict=Verdict.STOP, advice=(rule.advice + " " + _RESTART_ALL).lstrip())
    return rule
