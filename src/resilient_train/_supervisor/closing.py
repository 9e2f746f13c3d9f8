"""The one statement that ends a supervised run. It covers all launches."""

import logging
from typing import Any, Optional

from resilient_train._ledger import Event, Report
from resilient_train._ledger.log import LOGGER, for_log
from resilient_train._ledger.report import ReportBuilder
from resilient_train._supervisor.channel import Message

#: All that a summary takes from an event's details.
_DETAILS = ("name", "unit", "mode", "records_lost", "step", "outcome", "reason", "start_step", "final_step", "observed")


def as_message(event: Event) -> Message:
    details = {name: value for name, value in event.details.items() if name in _DETAILS}
    return {"event": event._replace(message="", details=details)}


class Closing:
    def __init__(self) -> None:
        self._builder = ReportBuilder()
        self.model_dir: Optional[str] = None

    def add(self, event: Event) -> None:
        self._builder.add(event)

    @property
    def report(self) -> Report:
        return self._builder.build(self.model_dir)

    def statement(self, outcome: str, reason: str, step: Optional[int]) -> str:
        """Without a reason, that of the last protected call is given, if it has ended the same way."""
        report = self.report
        facts: Any = {"outcome": outcome, "final_step": step, "observed": report.observed}
        if report.start_step is None and outcome == "finished":
            reason = reason or "no training step was run"
        facts["reason"] = reason or (report.reason if report.outcome == outcome else "")
        return report.ended(facts).summary(has_whole_reason=bool(reason))

    def log(self, outcome: str, reason: str, step: Optional[int]) -> None:
        level = logging.INFO if outcome == "finished" else logging.ERROR
        LOGGER.log(level, "%s", for_log(self.statement(outcome, reason, step)))
