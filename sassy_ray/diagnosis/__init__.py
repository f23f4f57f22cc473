"""What a finished trial leaned on, and which of its training labels are wrong."""
