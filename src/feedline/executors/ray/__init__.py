"""Running work on Ray actors. Only `settings` may be imported without Ray."""
