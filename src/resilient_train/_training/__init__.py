"""The engine behind every entry point: one protected call, its sessions and its steps."""
