"""Stand-ins for a runner's machine and for the submitter beside it."""

from walkaway.runner.core.ports import Exit


class FakeSubmitter:
    def __init__(self):
        self.starts = []
        self.alive = self.has_crashed = False
        self.wakes = self.kills = 0

    def start(self, expired_at, left_s):
        self.starts.append(expired_at)

    def running(self):
        return self.alive

    def crashed(self):
        return self.has_crashed

    def wake(self):
        self.wakes += 1

    def take_wakeup(self):
        return False

    def retire(self, terminated):
        pass

    def kill(self):
        self.kills += 1


class FakeNode:
    """Its jobs run until they get a signal. `on_wait` is called each time that the loop waits."""

    terminated = False
    continued_at = grace_ends_at = None

    def __init__(self, clock):
        self.clock = clock
        self.failure = self.ran_teardown = None
        self.started, self.exits = [], []
        self.on_wait = lambda: None

    def prepare(self, groups):
        return self.failure

    def abort_prepare(self):
        pass

    def start(self, launch):
        self.started.append(launch.job)

    def signal(self, job, name):
        self.exits.append(Exit(job, -15))

    def wait(self, seconds):
        self.clock.sleep(max(seconds, 0.01))
        self.on_wait()
        exits, self.exits = self.exits, []
        return exits

    def observations(self):
        return []

    def close(self, run_teardown):
        self.ran_teardown = run_teardown
