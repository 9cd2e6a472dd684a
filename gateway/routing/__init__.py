"""Which models may take a call, and in what order. No I/O, and time is an argument."""
