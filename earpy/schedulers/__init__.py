"""One file for each batch system."""
