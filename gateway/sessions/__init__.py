"""What outlasts a call: where its conversation stands, and the state that providers hold for it."""
