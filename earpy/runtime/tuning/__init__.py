"""Decides the setting of each window. It touches no clock or socket, so it also runs in modelled time."""
