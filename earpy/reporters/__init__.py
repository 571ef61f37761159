"""The shipped reporters."""
