"""The plain networks and their weights. `fast` holds the forms that training uses."""
