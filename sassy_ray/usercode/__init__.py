"""Users' own models and complications: telling when they change, and keeping them with a run."""
