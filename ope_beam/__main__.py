"""`python -m ope_beam` is `ope-beam`."""

from ope_beam.cli.process import run

run()
