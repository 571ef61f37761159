"""What every command shares."""

from pathlib import Path
from typing import Any

import click

from earpy.config.loader import ConfigError, load_config
from earpy.config.model import Config
from earpy.core.errors import EarpyError

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The site's ear.conf. Default: $EAR_ETC/ear/ear.conf, else built-in settings.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def load_users_config(path: Path | None) -> tuple[Config, list[str]]:
    """And a note if the file is broken: once a daemon has started, a slip in ear.conf must not stop its users."""
    try:
        return load_config(path, with_secrets=False), []
    except ConfigError as error:
        if not (error.salvaged and error.salvaged.socket_path.is_socket()):
            raise
        return error.salvaged, [f"The daemon keeps its old settings, because ear.conf is broken: {error}"]


class Command(click.Command):
    """Prints earpy's own errors as one line."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EarpyError as error:
            raise click.ClickException(str(error)) from error
