"""The shipped tracers."""
