"""What happened in a run: events, their storage, the quarantine, the bad-data budget and the report."""

from resilient_train._ledger.events import Event, content_key
from resilient_train._ledger.ledger import Ledger
from resilient_train._ledger.report import Report, read_report

__all__ = ["Event", "Ledger", "Report", "content_key", "read_report"]
