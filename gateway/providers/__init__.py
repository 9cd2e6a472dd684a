"""What is known of providers and their models before any call: presets, the catalogue and prices."""
