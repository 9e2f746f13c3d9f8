"""All patching of TensorFlow's names. It is scoped, re-entrant, undone on exit, and never done at import."""
