"""``resilient-train report``: ``history`` turns a ledger's events into rows, and ``text`` or ``html`` shows them."""
