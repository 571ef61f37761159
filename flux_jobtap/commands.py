"""Gives `flux run`, `submit`, `batch` and `alloc` the --ear options. Written by `earpy setup flux`.

It runs in Flux's own Python, which may be as old as 3.6 and has no earpy.
"""

from typing import Any

from flux.cli.plugin import CLIPlugin

OPTIONS: Any = "@OPTIONS@"


class EarOptions(CLIPlugin):
    """earpy's options. Each --ear-NAME=VALUE is short for -o ear-NAME=VALUE."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, prefix=None)
        for name, argument, purpose in OPTIONS:
            self.add_option("--" + name, metavar=argument, help=purpose.replace("%", "%%"))

    def modify_jobspec(self, args: Any, jobspec: Any) -> None:
        for name, _, _ in OPTIONS:
            value = getattr(args, name.replace("-", "_"), None)
            if value is not None:
                jobspec.setattr_shell_option(name, value)
