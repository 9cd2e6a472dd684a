"""Which models and keys are failing, as this process has seen them."""
