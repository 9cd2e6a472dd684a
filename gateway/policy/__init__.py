"""Settings compiled to a snapshot, and a role's layers added up to a plan."""
