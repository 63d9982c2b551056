import multiprocessing

import pytest


@pytest.fixture(scope="package", autouse=True)
def without_monitoring():
    """Each worker and scheduler would wake a hundred times a second to watch itself."""
    settings = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
    }
    with pytest.importorskip("dask").config.set(settings):
        yield


@pytest.fixture(scope="package")
def client():
    """Of two worker processes. Where they can, they start from one that has done the imports."""
    dask, distributed = map(pytest.importorskip, ("dask", "distributed"))
    can_preload = "forkserver" in multiprocessing.get_all_start_methods()
    method = {"distributed.worker.multiprocessing-method": "forkserver" if can_preload else "spawn"}
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with dask.config.set(method):
        if can_preload:
            modules = ["dask.array", "dask.dataframe", "gputrees.dask"]
            distributed.utils.get_mp_context().set_forkserver_preload(modules)
        with distributed.Client(
            n_workers=2, threads_per_worker=1, set_as_default=False, **options
        ) as client:
            yield client
