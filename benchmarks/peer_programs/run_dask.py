"""run_dask.py CALLS SLOTS: short calls on dask.distributed. Prints how many gave the right value."""

import sys

from distributed import Client, LocalCluster


def square(number):
    return number * number


if __name__ == "__main__":
    count, slots = map(int, sys.argv[1:])
    options = {"n_workers": slots, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        values = client.gather(client.map(square, range(count)))
    print(sum(value == square(number) for number, value in enumerate(values)))
