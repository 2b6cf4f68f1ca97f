"""Measuring ways to split a pipeline between once and every epoch, and choosing one."""
