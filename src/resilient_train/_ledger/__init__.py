"""What happened in a run. A ``ledger`` takes ``events``, and passes them to the ``log``, the ``store`` on disk and the
``report``. The ``budget`` decides when too much data is bad.
"""

from resilient_train._ledger.events import Event, content_key
from resilient_train._ledger.ledger import Ledger
from resilient_train._ledger.report import Report, read_report

__all__ = ["Event", "Ledger", "Report", "content_key", "read_report"]
