"""From steps to a plan: keys, type check, rewrite rules and the explanation. All of it is pure."""
