"""Users' own models, methods and complications: telling when they change, and sending them to workers."""
