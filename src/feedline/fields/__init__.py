"""The kinds of field that a sample can have, and the schema that gives each field its kind."""
