"""Slurm's reasons for not starting or not taking a job, in plain words and with the option at fault."""

import re

# The first match counts.
_MEANINGS = (
    ("Priority", "other jobs are ahead of it in the queue"),
    ("Resources", "it waits for nodes to come free"),
    ("DependencyNeverSatisfied", "what it waits for can no longer happen"),
    ("Dependency", "it waits for the end of another allocation"),
    ("BeginTime", "its earliest start time has not come"),
    ("JobHeldUser", "it was put on hold, and waits until it is released"),
    ("JobHeldAdmin", "an administrator holds it, and only one can release it"),
    ("Partition(Down|Inactive)", "its partition starts no jobs at present"),
    ("PartitionTimeLimit", "its walltime is over the partition's limit"),
    ("PartitionNodeLimit", "the partition does not offer that many nodes to one job"),
    ("PartitionConfig|BadConstraints", "no node of the partition meets its request"),
    ("ReqNodeNotAvail.*[Mm]aintenance.*", "its walltime would run into maintenance; a shorter one may start"),
    ("ReqNodeNotAvail.*|Nodes required.*|NodeDown", "the nodes that it needs are down, drained or reserved"),
    ("Reservation", "its reservation has not begun"),
    ("Reservation(Deleted|Invalid)", "its reservation is gone, or is not open to it"),
    ("Constraints", "the nodes with the features that it needs are busy"),
    ("Prolog", "the site's Prolog is still preparing its nodes"),
    ("SchedDefer", "Slurm has put off looking at it until its next pass"),
    ("MpiPortsBusy", "the network ports that it needs for MPI are in use"),
    ("Licenses", "it waits for a license"),
    ("InvalidAccount|AccountNotAllowed", "its account may not run here"),
    ("InvalidQOS|QOSNotAllowed", "its QOS may not run here"),
    (r"(Assoc|QOS)Max\w*Per(Job|Node)(Limit)?|MaxMemPerLimit", "it asks for more than one job may have"),
    (r"QOSMin\w+", "it asks for less than its QOS demands"),
    (r"(Assoc|QOS)Grp(?!\w*Run)\w*(Minutes|Wall)\w*", "the time granted to its account or QOS is used up"),
    ("JobArrayTaskLimit", "it is a successor, and waits for an earlier allocation of its array to end"),
    (r"(Assoc|QOS|Max)\w+", "a limit on jobs that run at once is reached"),
)
_OPTIONS = (
    ("TimeLimit|Wall|time limit is invalid|MinutesPerJob", ("--walltime", "DURATION")),
    ("(?i:invalid account)|InvalidAccount|AccountNotAllowed", ("--account", "ACCOUNT")),
    ("(?i:invalid qos)|InvalidQOS|QOSNotAllowed", ("--qos", "QOS")),
    ("Mem", ("--node-memory", "SIZE")),
    ("GRES|(?i:gres)", ("--gres", "GRES")),
    ("Cpu|CPU", ("--cpus-per-node", "N")),
    ("NodeLimit|NodePerJob|MinNode|Node count", ("--nodes-per-allocation", "N")),
    ("(?i:partition)|BadConstraints|node configuration", ("--partition", "PARTITION")),
)


def meaning(reason: str) -> str | None:
    return next((words for pattern, words in _MEANINGS if re.fullmatch(pattern, reason)), None)


def option_at_fault(message: str) -> tuple[str, str] | None:
    """The option of `set` that a pending reason or a refusal points to, and a word for its value."""
    return next((option for pattern, option in _OPTIONS if re.search(pattern, message)), None)
