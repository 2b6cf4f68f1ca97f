"""Running each way to split a pipeline between once and every epoch, and reporting on them."""
