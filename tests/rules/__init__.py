"""The six rules, as tables."""
