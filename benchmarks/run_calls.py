"""run_calls.py WAY CALLS SLOTS: short calls by `map`, `executor` or `pool`. Prints how many were right."""

import sys


def square(number):
    return number * number


def one_by_one(executor, count):
    with executor:
        futures = [executor.submit(square, number) for number in range(count)]
        return [future.result() for future in futures]


def main(way, count, slots):
    if way == "pool":
        from concurrent.futures import ProcessPoolExecutor

        return one_by_one(ProcessPoolExecutor(slots), count)
    import walkaway

    if way == "executor":
        return one_by_one(walkaway.Executor("output", local=True, slots=slots), count)
    run = walkaway.map(square, range(count), output="output", local=True, slots=slots)
    values = list(run.values())
    return values if run.wait() == "succeeded" else []


if __name__ == "__main__":
    values = main(sys.argv[1], *map(int, sys.argv[2:]))
    print(sum(value == square(number) for number, value in enumerate(values)))
