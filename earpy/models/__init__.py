"""Models that project a program's time and power from one setting to another."""
