"""Small clusters whose workers are threads of the test's process."""

import distributed


def threaded_client(n_workers, **options):
    return distributed.Client(
        n_workers=n_workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
        **options,
    )


def lose_worker(client, address):
    """Close it without moving its data elsewhere."""
    (worker,) = (worker for worker in client.cluster.workers.values() if worker.address == address)
    client.sync(worker.close)
