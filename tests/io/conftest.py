import pytest
from apache_beam.io.filesystems import FileSystems

from ope_beam import storage


@pytest.fixture
def remote_cli(cli, monkeypatch):
    """As `cli`. Each command starts with no file system options from the one before, as in a process of its own."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def reset_options():
        FileSystems.set_options(None)
        storage.use_flags([])

    def run(*arguments):
        reset_options()
        return cli(*arguments)

    reset_options()
    yield run
    reset_options()
