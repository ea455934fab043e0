import json

from tests.reports.asking import ask, piped, query, submit, tell
from tests.shell import until
from walkaway.reports.feed import bookmark, events_after
from walkaway.reports.following import Follower

ALL_EVENTS = "select stream, seq, data from events order by line"
# Enough lines of history for a pack at the end.
CHATTER = "python -c \"from walkaway import emit; [emit('tick', dict(i=i)) for i in range(31000)]\""


def plain(rows):
    return [(row["stream"], row["seq"], row["data"]) for row in rows]


def in_any_order(events):
    return sorted(json.dumps(event, sort_keys=True) for event in events)


def test_the_newest_events(shell):
    submit(shell, [{"name": "only-job", "command": "true"}])
    assert plain(ask(shell, "events", "tail", "-n", 5)) == query(shell, ALL_EVENTS)[-5:]
    assert ask(shell, "events", "tail", "-n", 0) == []
    assert "job=only-job" in tell(shell, "events", "tail", "-n", 1000).stdout


def test_each_event_comes_once_through_a_pack(shell):
    submit(shell, [{"name": "a", "command": f"{until('go')}; {CHATTER}"}], "--detach")
    sleeper = Follower(shell.folder / "output")
    mark = bookmark(sleeper.look())
    with piped(shell, "events", "tail", "-n", "1000", "--follow", "--format", "json") as tail:
        lines = [tail.stdout.readline()]
        shell.write("go", "")
        lines += tail.stdout
    events = query(shell, ALL_EVENTS)
    assert in_any_order(plain(map(json.loads, lines))) == in_any_order(events)
    assert plain(ask(shell, "events", "tail", "-n", 500)) == events[-500:]

    # This follower slept while the files that it had not read were packed away.
    view = sleeper.look()
    assert view.history.packed is not None
    missed = [event for event in events if event[1] > mark.read.get(event[0], 0)]
    assert plain(row._asdict() for row in events_after(view, mark)) == missed
