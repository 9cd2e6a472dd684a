"""`gateway check`: validates a settings file."""

from pathlib import Path

import click

from gateway.cli._options import config_option, reported


@click.command("check")
@config_option
def command(config: Path) -> None:
    """Validate a settings file. Exits with 2 if it is wrong."""
    from gateway.app.data_dir import DataDir
    from gateway.app.launch import Launch, is_open
    from gateway.policy.file import load_file

    with reported():
        snapshot = load_file(config)
        server = Launch(config).server(snapshot.settings)
        open_to_anyone = is_open(snapshot, DataDir(Path(server.data_dir)), server.host)
    click.echo(f"{config} is valid (providers: {len(snapshot.providers)}, models: {len(snapshot.models)}).")
    for model in snapshot.models.values():
        if model.price is None:
            click.echo(f"Note: {model.name} has no price, so its calls are recorded as unpriced.")
    for provider in snapshot.providers.values():
        if not provider.keys:
            click.echo(f"Note: {provider.name} has no keys, so only tenants with their own can use it.")
    if open_to_anyone:
        click.echo("Note: no agent has a key, so the gateway is open to anyone on this machine.")
