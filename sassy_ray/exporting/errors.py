"""The exception for a model that cannot be exported."""


class NotExportable(Exception):
    """No file can stand for a model. The message is a clause that says why."""
