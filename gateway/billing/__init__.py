"""What an attempt costs, and the budgets and rate limits that it is held against."""
