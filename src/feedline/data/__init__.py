"""`Dataset`, its views, and the `Source` interface that every format implements."""
