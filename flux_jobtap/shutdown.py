"""Unloads earpy's module as a broker stops, which would otherwise report a failure. Written by `earpy setup flux`."""

from contextlib import suppress
from typing import Any

from flux.modprobe import task


@task("earpy-unload", after=["job-manager"])
def unload_earpy(context: Any) -> None:
    with suppress(OSError):  # most instances never loaded it
        context.rpc("module.remove", {"name": "earpy"}).get()
