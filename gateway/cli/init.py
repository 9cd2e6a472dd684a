import os
from pathlib import Path

import click

from gateway.cli._options import config_option

_LOCAL = """\
# No provider key was found in the environment, so this points at a local OpenAI-compatible server.
providers:
  local:
    base_url: http://127.0.0.1:8000/v1

models:
  main:
    provider: local
    id: your-model-id
    price: {input: 0, output: 0}

roles:
  chat: {chain: [main]}
"""


@click.command("init")
@config_option
def command(config: Path) -> None:
    """Write starter settings from the provider keys in the environment."""
    from gateway.providers.presets import PRESETS

    found = {
        name: preset
        for name, preset in PRESETS.items()
        if preset.needs_key and preset.starter_model and "{" not in preset.base_url
        if os.environ.get(preset.key_env, "").strip()
    }
    lines = ["providers:"]
    lines += [f'  {name}: {{type: {name}, keys: ["${{{preset.key_env}}}"]}}' for name, preset in found.items()]
    lines += ["", "roles:", "  chat:", "    chain:  # tried in order; the other built-in roles inherit it"]
    lines += [f"      - {name}/{preset.starter_model}" for name, preset in found.items()]
    try:
        with config.open("x", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n" if found else _LOCAL)
    except OSError as error:
        raise click.ClickException(f"{config} was not written: {error.strerror}. Name another with --config.") from None
    if found:
        click.echo(f"Wrote {config} for {', '.join(found)}. It names the keys' variables, not the keys.")
    else:
        click.echo(
            f"Found no key such as OPENAI_API_KEY. Wrote {config} for a local server: set its address and model."
        )
    click.echo(f"Start it with: gateway serve{f' --config {config}' * (config != Path('gateway.yaml'))}")
