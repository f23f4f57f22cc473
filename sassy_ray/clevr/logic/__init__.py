"""Learning class rules from object tables and labels. It needs neither torch nor any true rule."""
