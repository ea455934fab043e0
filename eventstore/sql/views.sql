-- The views that queries see. They build on the macros and views in part 2 of fold.sql. Times are UTC.
--
-- views.py makes a view when a statement first names it. It finds each by its "-- view NAME: MEANING" line, and first
-- makes what its "-- needs:" line lists. Names that start with _ are internal. views.py itself supplies these tables:
--   _log           has a row for each line of history, in the order of `line`.
--   _chunks        has a row for each chunk file, and _earlier_chunks for each that an update has replaced.
--   _state_digits  has a digit for each job's state, from the Python fold. That fold is loaded anyway, so this saves a
--                  pass over all of history. `replay --verify` checks that _states, the same in SQL, agrees.
--
-- A view with a "-- cached:" line takes what rows it can from the query cache, as those columns of that stored view. It
-- folds only the other jobs. For that it is made again in a schema of its own, where the three tables above, and each
-- view whose name ends in _spans, have those jobs alone.

-- macro _utc: A time in seconds since 1970, as a timestamp.
create macro _utc(seconds) as make_timestamp((seconds * 1e6)::bigint);

-- view events: Every event, in the order of `line`. `position` is the control commit that made it history.
-- needs: _log
create view events as
select stream, seq, _utc(time) as time, type, data::json as data, line, position
from _log where type is not null;

-- view _codes: The state of each materialized job, as the Python fold found it.
-- needs: _state_digits
create view _codes as
select id, _state_name(ascii(digit) - 48) as state
from (
    select first + unnest(range(length(digits))) as id, unnest(string_split(digits, '')) as digit from _state_digits
) where digit <> '0';

-- view _definitions: What each job was submitted as, or what the last update made of it.
-- needs: _chunks
create view _definitions as
with jobs as (
    select first + unnest(range(len(commands))) as id, unnest(commands) as command, unnest(names) as name,
        unnest(params) as params, first, unnest(needs_index) as needs_index
    from _chunks
), needs as (
    select first, unnest(range(len(needs))) as needs_index, unnest(needs) as needs from _chunks
)
select id, _job_name(any_value(name), id) as name, any_value(command) as command,
    coalesce(any_value(params), '{}'::json) as params, any_value(needs.kind) as kind,
    any_value(needs."group") as group_name, any_value(needs.cpus) as cpus,
    any_value(needs.memory_bytes) as memory_bytes, any_value(needs.gpus) as gpus, any_value(needs.nodes) as nodes,
    any_value(needs.estimate_s) as estimate_s, any_value(needs.timeout_s) as timeout_s,
    any_value(needs.priority) as priority, any_value(needs.retries) as retries,
    any_value(needs.tasks) as tasks, any_value(needs.gpu_share) as gpu_share
from jobs join needs on needs.first = jobs.first and needs.needs_index = coalesce(jobs.needs_index, 0)
group by id;

-- view _job_names: The name of each materialized job.
-- needs: _definitions, _codes
-- cached: jobs: id, name
create view _job_names as
select id, any_value(name) as name from _definitions semi join _codes using (id) group by id;

-- view _resized_spans: The ranges of jobs whose needs each event changes.
-- needs: _rare
create view _resized_spans as
select line, size, reset, span[1] as start, span[2] as stop from (
    select line, data->'resize' as size, (data->>'reset')::boolean as reset, unnest(_ranges(data, 'jobs')) as span
    from _rare where type = 'Resized'
);

-- view _sizes: Later changes to a job's needs. `cpus` are for each task.
-- needs: _resized_spans
create view _sizes as
select id, arg_max(size->>'group', line) as group_name, arg_max((size->>'cpus')::integer, line) as cpus,
    arg_max((size->>'memory_bytes')::bigint, line) as memory_bytes, arg_max((size->>'gpus')::integer, line) as gpus,
    arg_max((size->>'estimate_s')::double, line) as estimate_s, arg_max((size->>'timeout_s')::double, line) as timeout_s,
    arg_max((size->>'retries')::integer, line) as retries,
    arg_max(coalesce((size->>'gpu_share')::double, 1), line) filter ((size->>'gpus') is not null) as gpu_share
from (
    from (select line, size, reset, unnest(range(start, stop)) as id from _resized_spans)
    qualify line > coalesce(max(line) filter (reset) over (partition by id), -1)
) group by id;

-- view _reasons: Why a job was last failed or canceled.
-- needs: _spans
create view _reasons as
select id, nullif(arg_max(coalesce(reason, ''), line), '') as reason
from (
    select unnest(range(start, stop)) as id, line, if(type = 'Materialized', 'dependency', reason) as reason
    from _spans where state in ('failed', 'canceled')
) group by id;

-- view _details: All of a job but its state. DuckDB skips one unused join to distinct keys, but not several.
-- needs: _definitions, _states, _sizes, _reasons
create view _details as
select id, any_value(columns(* exclude (id))) from (select d.id, d.name, d.command, coalesce(z.group_name, d.group_name, 'default') as group_name,
    s.attempts, s.exit_code, d.params, coalesce(z.cpus * coalesce(d.tasks, 1), d.cpus, 1) as cpus,
    nullif(coalesce(z.memory_bytes, d.memory_bytes), 0) as memory_bytes, coalesce(z.gpus, d.gpus, 0) as gpus,
    coalesce(z.estimate_s, d.estimate_s) as estimate_seconds, coalesce(z.timeout_s, d.timeout_s) as timeout_seconds,
    coalesce(d.nodes, 1) as nodes, coalesce(d.priority, 0) as priority, coalesce(z.retries, d.retries, 0) as retries,
    coalesce(d.kind, '') as kind, r.reason, coalesce(d.tasks, 1) as tasks,
    coalesce(z.gpu_share, d.gpu_share, 1) as gpu_share
from _definitions d left join _states s on s.id = d.id left join _sizes z on z.id = d.id left join _reasons r on r.id = d.id)
group by id;

-- view jobs: A row for each materialized job. `attempts` counts those that started.
-- needs: _codes, _details
-- cached: jobs: *
create view jobs as
select name, command, group_name, state, attempts, exit_code, params, cpus, memory_bytes, gpus, estimate_seconds,
    timeout_seconds, nodes, priority, retries, kind, if(state in ('failed', 'canceled'), reason, null) as reason, c.id,
    tasks, gpu_share
from _codes c left join _details d on d.id = c.id;

-- view runners: A row for each runner. `allocation` is a `number` in allocations; a worker has none.
-- needs: _rare
create view runners as
with own as (
    select stream as id, any_value(data) filter (type = 'Joined') as joined,
        min(time) filter (type = 'Joined') as started, any_value(data) filter (type = 'Sealed') as seal,
        max(time) filter (type = 'Sealed') as ended, arg_max(data->'machine', line) filter (type = 'Described') as machine
    from _rare where type in ('Joined', 'Sealed', 'Described') group by stream
), admitted as (
    select data->>'runner' as id, max((data->>'allocation')::integer) as allocation,
        arg_max((data->>'slots')::integer, line) as slots
    from _rare where type = 'Admitted' group by 1
)
select id, any_value(joined->'process'->>'host') as host, any_value(joined->'process'->>'pid')::integer as pid,
    any_value(allocation) as allocation, _utc(any_value(started)) as started, _utc(any_value(ended)) as ended,
    any_value(if((seal->>'damage')::boolean, 'damage', seal->>'reason')) as exit_reason,
    coalesce(any_value(machine), '{}'::json) as machine,
    any_value(seal->>'detail') as exit_detail, any_value(joined->>'slurm_id') as slurm_id,
    any_value(joined->>'group') as group_name, any_value(slots) as slots,
    any_value(joined->'node'->>'cpus')::integer as cpus,
    any_value(joined->'node'->>'memory_bytes')::bigint as memory_bytes,
    any_value(joined->'node'->>'gpus')::integer as gpus
from own left join admitted using (id) group by id;

-- view _attempts: Attempts by job id.
-- needs: _log, _spans, _rare
-- cached: attempts: job_id as job, log_folder as folder, * exclude (job, job_id, log_folder, host, allocation, slurm_id, command)
create view _attempts as
with started as (
    select job, attempt, stream, line, time, coalesce(folder, 0) as folder from _log where type = 'Started'
), ended as (
    select * from _log where type = 'Ended'
), freed as (
    select unnest(range(start, stop)) as job, runner, line, type = 'Released' and step = 0 as lost
    from _spans where type in ('Returned', 'Released')
), lost as (
    select freed.job, freed.runner, seal.time
    from freed join _rare seal on seal.stream = freed.runner and seal.type = 'Sealed' where lost
)
select s.job, s.attempt, s.stream as runner, s.time as started, coalesce(e.time, l.time) as ended,
    coalesce(e.outcome, if(l.job is null, null, 'lost')) as outcome, e.exit_code, e.seconds, e.cpu_seconds,
    e.max_rss_bytes, e.cause, s.folder, if(e.job is null, null, coalesce(e.stdout_bytes, 0)) as stdout_bytes,
    if(e.job is null, null, coalesce(e.stderr_bytes, 0)) as stderr_bytes,
    if(e.job is null, null, coalesce((e.data->>'leftovers')::integer, 0)) as leftovers_killed,
    (e.data->'missing')::varchar[] as missing_files
from started s
left join ended e on e.job = s.job and e.attempt = s.attempt
left join lost l on l.job = s.job and l.runner = s.stream and e.job is null
union all by name
select job, runner, 'returned' as outcome from freed where not lost;

-- view _assigned_spans: The ranges of jobs of each assignment.
-- needs: _rare
create view _assigned_spans as
select line, attempt, file, span[1] as start, span[2] as stop from (
    select line, unnest(_ranges(data, 'jobs')) as span, (data->>'attempt')::integer as attempt, data->>'chunk' as file
    from _rare where type = 'Assigned'
);

-- view _assigned: The chunk file from which each attempt was run. A returned assignment is followed by another.
-- needs: _assigned_spans
create view _assigned as
select id, attempt, arg_max(file, line) as file
from (select unnest(range(start, stop)) as id, attempt, file, line from _assigned_spans) group by id, attempt;

-- view _earlier_commands: The commands of the attempts that ran before an update replaced their chunk.
-- needs: _assigned, _earlier_chunks
create view _earlier_commands as
select id, attempt, any_value(command) as command
from (select file, first + unnest(range(len(commands))) as id, unnest(commands) as command from _earlier_chunks)
join _assigned using (file, id) group by id, attempt;

-- view definitions: A row for each attempt that started, with the definition that it ran. `cwd` is null by default.
-- needs: _assigned, _chunks, _earlier_chunks, _log
create view definitions as
with chunks as (
    from _chunks union all by name from _earlier_chunks
), jobs as (
    select file, first + unnest(range(len(commands))) as id, unnest(commands) as command, unnest(names) as name,
        unnest(params) as params,
        -- With a join to the contexts, DuckDB holds every job twice, and runs out of memory on a small node.
        unnest(list_select(contexts, [coalesce(context_index[n], 0) + 1 for n in range(1, len(commands) + 1)])) as context
    from chunks
)
select _job_name(name, id) as job, attempt, command, coalesce(params, '{}'::json) as params, context.cwd,
    coalesce(to_json(map([pair[1] for pair in context.env], [pair[2] for pair in context.env])), '{}'::json) as env,
    coalesce(context.inputs, []) as inputs, coalesce(context.outputs, []) as outputs, id as job_id
from (select job as id, attempt from _log where type = 'Started') join _assigned using (id, attempt)
join jobs using (file, id);

-- view _stored_attempts: `attempts` as the query cache holds it, with the times as the events give them.
-- needs: _attempts, runners, _definitions, _earlier_commands
create view _stored_attempts as
select d.name as job, a.attempt, a.runner, r.host, r.allocation, a.started, a.ended,
    a.outcome, a.exit_code, a.seconds, a.cpu_seconds, a.max_rss_bytes, a.cause, r.slurm_id, a.stdout_bytes,
    a.stderr_bytes, a.folder as log_folder, a.job as job_id, a.leftovers_killed, a.missing_files,
    coalesce(e.command, d.command) as command
from _attempts a left join runners r on r.id = a.runner left join _definitions d on d.id = a.job
left join _earlier_commands e on e.id = a.job and e.attempt = a.attempt;

-- view attempts: A row for each attempt. One that was `returned` never started, and has no number or times.
-- needs: _stored_attempts
-- cached: attempts: * replace (_utc(started) as started, _utc(ended) as ended)
create view attempts as
select * replace (_utc(started) as started, _utc(ended) as ended) from _stored_attempts;

-- view files: A row for each declared file of each success. `role` is input or output.
-- needs: _log, _job_names
create view files as
with stamps as (
    select job, attempt, 'input' as role, unnest((data->'inputs')::json[]) as stamp from _log where type = 'Ended'
    union all
    select job, attempt, 'output', unnest((data->'outputs')::json[]) from _log where type = 'Ended'
)
select d.name as job, s.attempt, s.role, stamp->>0 as path, (stamp->>1)::bigint as size_bytes,
    make_timestamp((stamp->>2)::bigint // 1000) as modified, s.job as job_id
from stamps s left join _job_names d on d.id = s.job;

-- view allocations: A row for each intent to submit. `state` is intended, pending, running, condemned or ended.
-- needs: _rare, runners
create view allocations as
with facts as (
    select (data->>'number')::integer as number, line, time, type, data from _rare
    where type in ('AllocationIntended', 'AllocationQueued', 'AllocationObserved', 'AllocationEnded')
    union all
    select unnest((data->'numbers')::integer[]), line, time, type, data from _rare where type = 'Condemned'
), folded as (
    select number, any_value(data) filter (type = 'AllocationIntended') as intent, min(time) as ordered,
        any_value(data->>'slurm_id') as slurm_id, arg_max(data, line) filter (type = 'AllocationObserved') as seen,
        min(time) filter (type = 'AllocationObserved' and (data->>'state') = 'running') as started,
        any_value(data) filter (type = 'AllocationEnded') as ending, max(time) filter (type = 'AllocationEnded') as ended,
        any_value(data->>'reason') filter (type = 'Condemned') as condemned
    from facts group by number
), crews as (
    select slurm_id, count(*) as size, count(ended) as sealed, max(ended) as ended from runners group by slurm_id
), judged as (
    -- No submitter is left to see the last allocation end, so its runners' seals speak for it.
    select folded.*, if(sealed = size and size >= (intent->>'nodes')::integer, crews.ended, null) as deserted
    from folded left join crews using (slurm_id)
)
select number, slurm_id, intent->>'group' as group_name, coalesce((intent->>'standby')::boolean, false) as standby,
    case when ending is not null or deserted is not null then 'ended' when condemned is not null then 'condemned'
        when seen is not null then seen->>'state' when slurm_id is not null then 'pending' else 'intended' end as state,
    coalesce(ending->>'detail', condemned, seen->>'reason') as reason, ending->>'state' as end_state,
    (intent->>'nodes')::integer as nodes, (intent->>'walltime_s')::double as walltime_seconds,
    _utc(ordered) as ordered, _utc(started) as started, coalesce(deserted, _utc(ended)) as ended,
    if(ending is null, null, coalesce((ending->>'seconds')::double, 0)) as seconds
from judged;

-- view leases: A row for each epoch. `reason` says how it ended.
-- needs: _rare
create view leases as
with turns as (
    select type, time, data, lead(time) over later as ended, lead(type) over later as next_type,
        lead(data->>'reason') over later as next_reason
    from _rare where type in ('LeaseAcquired', 'LeaseReleased') window later as (order by line)
)
select (data->>'epoch')::integer as epoch, data->'holder'->>'host' as host, (data->'holder'->>'pid')::integer as pid,
    _utc(time) as acquired, _utc(ended) as ended, if(next_type = 'LeaseReleased', 'released', next_reason) as reason,
    data->>'runner' as runner
from turns where type = 'LeaseAcquired';

-- view samples: A row for each periodic measurement. `job` is null for the node's own.
-- needs: _rare, _job_names
create view samples as
with measured as (
    select time, stream, (data->>'job')::bigint as id, (data->>'attempt')::integer as attempt,
        unnest(map_entries((data->'values')::map(varchar, double))) as entry
    from _rare where type = 'Sampled'
)
select _utc(time) as time, stream as runner, d.name as job, entry.key as metric, entry.value as value, attempt,
    measured.id as job_id
from measured left join _job_names d on d.id = measured.id;

-- view usage: The minimum, mean and maximum of each metric, for each runner (`job` is null) and each attempt.
-- needs: _rare, _job_names
create view usage as
with latest as (
    select stream, (data->>'job')::bigint as id, (data->>'attempt')::integer as attempt, arg_max(data, line) as data
    from _rare where type = 'Aggregated' group by 1, 2, 3
), measured as (
    select *, unnest(map_entries((data->'values')::map(varchar, double[]))) as entry from latest
)
select stream as runner, d.name as job, attempt, entry.key as metric, entry.value[1] as minimum,
    entry.value[2] as mean, entry.value[3] as maximum, (data->>'samples')::integer as samples, measured.id as job_id
from measured left join _job_names d on d.id = measured.id;

-- view notes: The events that jobs have emitted.
-- needs: _rare, _job_names
create view notes as
select _utc(time) as time, d.name as job, (data->>'attempt')::integer as attempt, stream as runner,
    data->>'name' as name, coalesce(data->'data', '{}'::json) as data, (data->>'job')::bigint as job_id
from _rare left join _job_names d on d.id = (data->>'job')::bigint where type = 'Noted';
