"""The release's number. `setup.py` runs this file, so it must import nothing."""

__version__ = "0.3.0"
