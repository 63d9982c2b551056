import pytest


@pytest.fixture(scope="package")
def client():
    """Of two worker processes, which take seconds to start."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with pytest.importorskip("distributed").Client(
        n_workers=2, threads_per_worker=1, set_as_default=False, **options
    ) as client:
        yield client
