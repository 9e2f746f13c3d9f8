"""From a fault to a verdict and advice. The in-process loop and the supervisor share the one table."""

from resilient_train._diagnosis.rules import Phase, Rule, Symptom, Verdict, add_context, context_of
from resilient_train._diagnosis.table import RULES

__all__ = ["RULES", "Phase", "Rule", "Symptom", "Verdict", "add_context", "context_of", "diagnose"]


def diagnose(symptom: Symptom) -> Rule:
    """The first rule that matches. The last rule matches everything."""
    return next(rule for rule in RULES if rule.matches(symptom))
