"""Measures the promise: when a result is `reliable`, its 95% interval covers the truth."""
