"""`gateway schema`: prints the settings' JSON Schema."""

import click


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the settings file, for editors."""
    from gateway.settings.json_schema import settings_schema

    click.echo(settings_schema(), nl=False)
