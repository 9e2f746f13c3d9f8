"""The engine behind every way in: one protected call, its sessions and its steps."""
