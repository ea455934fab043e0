"""The numbers behind the planner's decisions. None affects safety: each trades time against waste."""

# --- Materializing jobs

# Unfinished jobs that exist at once, unless --max-materialize says otherwise. It bounds the submitter's
# memory. A large fleet gets more, so that every slot has jobs waiting.
MATERIALIZE_DEFAULT = 50_000
MATERIALIZE_PER_SLOT = 4
# A sweep with no ready job gets this many past the default limit, so that a big sweep cannot keep it out.
TOP_UP_JOBS_MAX = 1024
# Expanding a sweep takes time in which no job is handed out, so a round expands only so many pieces.
PIECES_PER_ROUND = 8

# What each chunk waits for is saved in a workflow of at least so many jobs, once it is known for so many
# more of them, and while the submitter stays, no more often than this.
REACH_SAVED_FROM_JOBS = 20_000
REACH_UNSAVED_JOBS_MIN = 1024
REACH_SAVE_GAP_S = 60.0

# --- Handing out jobs

# Memory and estimates within this factor of each other count as the same when jobs wait in line.
SIMILAR_NEEDS_FACTOR = 1.25
# Long jobs are served first. One with no estimate counts as this long.
UNKNOWN_LENGTH_S = 60.0
# A job is served as early as its whole chain would be, if that takes this many times as long as the job.
LONG_CHAIN_FACTOR = 3
# How many different needs a round serves of one such line, prefetches in all, and compares with each runner.
# They bound the work of a round, and the rest get their turn in the next.
QUEUES_PER_LINE = 256
QUEUES_PREFETCHED_MAX = 256
QUEUES_COMPARED_MAX = 32
# A runner's backlog covers this many polls: a result's way to the submitter and a job's way back, and more.
BACKLOG_POLLS = 6
# For longer jobs the wait for the next one is a small loss, and a backlog could idle another node.
BACKLOG_JOB_MAX_S = 300.0
BACKLOG_JOBS_MAX = 8192
# A backlog is refilled past its mark by this factor, which keeps assignments few and large.
BACKLOG_REFILL = 1.5
# The most tiny jobs that are sent to one runner behind their blockers, in one round.
SENT_AHEAD_MAX = 1000
# About how many polls a recalled job takes to reach another runner. A shorter backlog is left where it is.
RECALL_POLLS = 4
# The age of running jobs is a floor under their duration. This many runners, and jobs of each, are sampled.
RUNNERS_SAMPLED = 16
JOBS_SAMPLED = 64

# --- Jobs that did not succeed

# A job that the walltime cut off next needs this much more time than it had.
TIME_NEEDED_GROWTH = 1.5
# After so many fresh allocations were too short for a job, it has failed.
FRESH_TRIES_MAX = 2
# Quick failures in a row that make a node suspect: at least so many jobs, and so many full loads of them.
# A node on which a job has succeeded needs more.
FAILURE_STREAK_UNPROVEN = (5, 2)
FAILURE_STREAK_PROVEN = (25, 4)
# A hook whose submitter is killed runs again, up to this many times in all.
HOOK_TRIES_MAX = 3

# --- Runners

# A runner is quiet after this many lease times without a commit, which is three missed heartbeats.
QUIET_LEASES = 1.5
# How many lease times to wait for a silent runner's allocation to end, before its jobs run elsewhere.
SILENT_END_LEASES = 5
# Clocks of two hosts are trusted to agree only within this.
CLOCK_SKEW_MAX_S = 600.0
# An idle runner leaves after this long, and not after --idle, when no job is left that could come its way.
SHORT_IDLE_S = 10.0
# A runner this close to its end will soon free its place under max_nodes.
DRAINING_SOON_S = 20.0

# --- Allocations

# So many in a row that achieve nothing pause the workflow.
WASTED_ALLOCATIONS_MAX = 3
# From this many, allocations are ordered as one array. Many sites refuse an array above the maximum.
ARRAY_MIN = 3
ARRAY_MAX = 1000
# Without arrays, a round orders at most so many, to spare the scheduler.
SINGLE_ORDERS_PER_ROUND = 10
# After a refusal, the wait before the next order doubles from the first value up to so many queue polls.
BACKOFF_FIRST_S = 2.0
BACKOFF_QUEUE_POLLS_MAX = 5
# An order that got no answer is given up once the queue has not shown it for at least this long.
GIVE_UP_MIN_S = 30.0

# --- A busy queue

# A wait is long from a tenth of the walltime, but within these bounds.
LONG_WAIT_RANGE_S = (15.0, 120.0)
# The expected wait follows the latest few, which are looked for among so many ended allocations.
WAITS_REMEMBERED = 5
ENDED_ALLOCATIONS_SEARCHED = 200
# Unless --queue-ahead says otherwise, successors may be so many times max_nodes.
GENERATIONS_AHEAD = 10
# A successor that starts early waits for a place for this share of its walltime, up to the maximum.
EARLY_START_SHARE = 0.05
EARLY_START_MAX_S = 300.0
# Estimates are rough, so requests allow for this many times the work. Time that is not used is not paid for.
WORK_MARGIN = 2.0
SHORTEST_REQUEST_S = 900.0
# What an allocation needs beside its jobs' time.
START_AND_DRAIN_S = 45.0
# The scheduler's forecast is recorded again when it moves by this share of the wait, and by the minimum.
FORECAST_CHANGE_SHARE = 0.25
FORECAST_CHANGE_MIN_S = 300.0

# --- Requests

# Reading lists a folder after three misses, so a runner's commit that is unseen for this many polls is lost.
UNSEEN_PATIENCE_POLLS = 10
