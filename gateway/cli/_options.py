"""The options and the handling of errors that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

DEFAULT_CONFIG = "gateway.yaml"

config_option = click.option(
    "--config",
    "-c",
    type=click.Path(dir_okay=False, path_type=Path),
    default=DEFAULT_CONFIG,
    envvar="GATEWAY_CONFIG",
    show_default=True,
    help="The settings file.",
)
data_dir_option = click.option(
    "--data-dir", type=click.Path(file_okay=False, path_type=Path), help="Overrides server.data_dir."
)


class BadSettings(click.ClickException):
    """A mistake in a settings file, or in another that the gateway reads. It exits with 2."""

    exit_code = 2


def yaml_text(file: BinaryIO) -> str:
    """Reads the text of a YAML file that is to be sent to the gateway, within the gateway's limits."""
    from gateway.settings.nodes import MAX_BYTES

    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise BadSettings(f"{file.name}: larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise BadSettings(f"{file.name}: not UTF-8 text. Save the file as UTF-8.") from None


@contextmanager
def reported() -> Iterator[None]:
    """Turns the gateway's own errors into a message and an exit status."""
    from gateway.core.errors import GatewayError
    from gateway.settings.problems import SettingsError

    try:
        yield
    except SettingsError as error:
        raise BadSettings(str(error)) from None
    except GatewayError as error:
        raise click.ClickException(error.message) from None
