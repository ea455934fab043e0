-- Folds a walkaway output folder to the state of every job. It needs DuckDB 2.0 or later and nothing else, and it
-- writes no file. Run it inside the folder, or name the folder first with: set variable output = 'PATH';
--
--     duckdb -init fold.sql -c 'from job_states'
--
-- It makes two views: job_states, with a row for each job, and workflow, with one row.
-- The steps are those of "Duties of a reader" in walkaway's docs/protocol.md. It does not verify checksums, or that
-- each event is allowed by the state before it.

-- After an error nothing is committed, so a client that carries on has no views that could give a wrong answer.
begin;

-- ===== Part 1: read the folder into _log, which has a row for each line of history.

set variable known_features = [
    'allocation_names', 'calls', 'files', 'hook_changes', 'named_cluster', 'node_sharing', 'optional_events',
    'own_allocation', 'pools', 'relocation', 'shared_gates', 'updates'
];
set variable known_events = [
    'Acknowledged', 'AddRequested', 'Added', 'Admitted', 'Aggregated', 'AllocationEnded', 'AllocationIntended',
    'AllocationObserved', 'AllocationQueued', 'Assigned', 'CancelRequested', 'Canceled', 'Closing', 'Condemned',
    'Configured', 'Created', 'DeadlineMoved', 'Described', 'Dismissed', 'Dropped', 'Ended', 'Failed',
    'FeatureEnabled', 'Finished', 'Freed', 'HookEnded', 'HookStarted', 'HostExcluded', 'Joined', 'LeaseAcquired',
    'LeaseReleased', 'Leaving', 'Materialized', 'NodeHookRan', 'NodesReconfigured', 'Noted', 'Packed',
    'PauseRequested', 'Paused', 'Recalled', 'Redefined', 'Released', 'Relocated', 'Removed', 'Reopened', 'Requeued',
    'Resized', 'ResubmitRequested', 'ResumeRequested', 'Resumed', 'Returned', 'Sampled', 'Sealed', 'SetRequested',
    'StandbyMoved', 'Started', 'Stopped', 'Suspected', 'SuspectsCleared', 'Unblocked', 'UpdateRequested'
];

set variable folder = coalesce(getvariable('output'), '.');

-- DuckDB takes every path for a pattern, so the pattern characters in the folder's own name are put in brackets.
create or replace macro _pattern(path) as regexp_replace(getvariable('folder'), '[*?\[]', '[\0]', 'g') || '/' || path;

create or replace macro _commit_path(stream, seq) as printf('events/%s/%06d/%09d.jsonl',
    if(stream = 'control', stream, 'runners/' || split_part(stream, '-', 1) || '/' || stream), seq // 256, seq);

create or replace macro _stop(path, problem) as error(getvariable('folder') || '/' || path || ' ' || problem);

-- Only a file with exactly the name of a commit counts. That leaves out dot files and other debris.
create or replace macro _list_commits(streams) as table
select stream, seq from (
    select file, parse_path(file)[-3] as stream, try_cast(parse_filename(file, true) as bigint) as seq
    from glob(_pattern('events/' || streams || '/*/*.jsonl'))
) where regexp_full_match(stream, 'control|\d+-\w+') and ends_with(file, _commit_path(stream, seq));

create or replace macro _header(path, content) as case
    when content = '{"format":1,"tombstone":true}' || chr(10)
        then _stop(path, 'was packed after this script began, or no commit names its pack. Run the script again.')
    when try_cast(regexp_extract(content, '^\{"format":(\d+),', 1) as bigint) > 1
        then _stop(path, 'has a newer format, and this script is too old for it. Upgrade walkaway.')
    when starts_with(content, '{"format":1,"checksum":"') and ends_with(content, chr(10))
        and try((split_part(content, chr(10), 1)::json->>'count')::bigint) = len(string_split(content, chr(10))) - 2
        then split_part(content, chr(10), 1)::json
    else _stop(path, 'is damaged: it is cut short or altered. Restore it from a backup.') end;

create or replace macro _read_commits(patterns) as table
select stream, seq, _header(_commit_path(stream, seq), content) as header,
    string_split(content, chr(10))[:-2] as lines
from (
    select parse_path(filename)[-3] as stream, parse_filename(filename, true)::bigint as seq, content
    from read_text(patterns)
);

-- These are listed before the commits, so that each commit that they speak of must be there.
create or replace table _reached as
select parse_path(file)[-2] as stream, try_cast(regexp_extract(file, '/reached-(\d+)$', 1) as bigint) as seq
from glob([_pattern('events/control/reached-*'), _pattern('events/runners/*/[0-9]*/reached-*')]);

-- The newest control commit names the commit that holds the newest Packed, and that lists the packs.
set variable head = (
    select coalesce(max(seq), _stop('events/control', 'holds no commits, so this is not the output folder of a workflow.'))
    from _list_commits('control')
);
set variable note = (select header->'note' from _read_commits(_pattern(_commit_path('control', getvariable('head')))));
set variable checked = (
    select max(error('This script is too old for the workflow, which uses ' || feature || '. Upgrade walkaway.'))
    from unnest((getvariable('note')->'requires')::varchar[]) as required(feature)
    where feature not in getvariable('known_features')
);
set variable base = coalesce((getvariable('note')->>'base')::bigint, 0);
set variable packs = (
    select list(_pattern('events/packs/' || (pack->>'name'))) from (
        select unnest((data::json->'packs')::json[]) as pack
        from (
            select unnest(lines) as data from _read_commits(_pattern(_commit_path('control', getvariable('base'))))
            where header is not null  -- DuckDB would not check a header that nothing uses.
        )
        where try(data::json->>'type') = 'Packed'
    )
);
set variable checked = if(getvariable('base') > 0 and getvariable('packs') is null,
    _stop(_commit_path('control', getvariable('base')), 'is missing or damaged. Restore it from a backup.'), null);

-- read_parquet refuses an empty list of files.
create or replace view _packed as
select * from query(if(getvariable('packs') is null,
    'select 0 as line, 0 as position, '''' as stream, 0 as seq, 0 as idx, '''' as data where false',
    'from read_parquet(getvariable(''packs''), hive_partitioning = false)'));

create or replace table _last_packed as
select stream, max(seq) as seq, arg_max(data, seq)::json->>'id' as id from _packed where idx = 0 group by stream;

-- Runners are listed after the head was found, so the list has every commit that a cut covers. Packed commits are
-- never opened, because most of them are tombstones.
set variable unpacked = (
    with newest as (
        select 'control' as stream, getvariable('head') as seq
        union all select stream, max(seq) from _list_commits('runners/*/*') group by stream
    )
    select list(_pattern(_commit_path(stream, seq))) from (
        select stream, unnest(range(coalesce(_last_packed.seq, 0) + 1, newest.seq + 1)) as seq
        from newest left join _last_packed using (stream)
    )
);
create or replace table _commits as from _read_commits(getvariable('unpacked'));

create or replace table _cuts as
select position, place, entry.key as stream, entry.value as seq from (
    select position, unnest(cut) as entry, generate_subscripts(cut, 1) as place
    from (
        select seq as position, map_entries((header->'cut')::map(varchar, bigint)) as cut
        from _commits where stream = 'control'
    )
);

-- A commit must exist if a later one, a cut or a reached-N speaks of it.
set variable checked = (
    with present as (select stream, seq from _commits union all select stream, seq from _last_packed),
    spoken_of as (
        select stream, seq - 1 as seq from _commits
        union all select stream, seq from _cuts
        union all select stream, seq from _reached
        union all select 'control', getvariable('head')
        -- A runner may have read past our head since we found it, but not past the head as it is now.
        union all select 'control', (header->>'position')::bigint from _commits
        where (header->>'position')::bigint > (select max(seq) from _list_commits('control'))
    )
    select max(_stop(_commit_path(stream, seq), 'is missing, perhaps purged or deleted. Restore it from a backup.'))
    from (from spoken_of anti join present using (stream, seq)) missing
    where seq > coalesce((select seq from _last_packed where stream = missing.stream), 0)
);
set variable checked = (
    with ids as (select stream, seq, header->>'id' as id from _commits union all from _last_packed)
    select max(_stop(_commit_path(later.stream, later.seq),
        'does not follow the commit before it: one of the two comes from another history.'))
    from _commits later left join ids on ids.stream = later.stream and ids.seq = later.seq - 1
    where (header->>'previous') is distinct from coalesce(ids.id, '')
);

-- Each control commit follows the runner commits that its cut newly covers, stream by stream in the cut's order.
-- The runner commits past the last cut come last, with no position.
create or replace table _recent as
with placed as (
    select commits.*, if(commits.stream = 'control', commits.seq, _cuts.position) as position, _cuts.place,
        max((header->>'position')::bigint) over (partition by commits.stream order by commits.seq) as runner_has_read
    from _commits commits asof left join _cuts on _cuts.stream = commits.stream and _cuts.seq >= commits.seq
), lines as (
    select position, place, stream, seq, header, unnest(range(len(lines))) as idx, unnest(lines) as data from placed
    where position is not null or coalesce(runner_has_read, 0) <= getvariable('head')
), parsed as (
    select *, try(json_transform(data, '{"type": "VARCHAR", "job": "BIGINT", "time": "DOUBLE", "outcome": "VARCHAR",
        "exit_code": "INTEGER", "optional": "BOOLEAN"}')) as event
    from lines
)
select (select coalesce(max(line), -1) from _packed)
        + row_number() over (order by position nulls last, place nulls last, stream, seq, idx) as line,
    position, stream, seq, coalesce(event.time, (header->>'time')::double) as time,
    if(idx = 0 or event.type in getvariable('known_events') or event.optional, event.type,
        _stop(_commit_path(stream, seq), 'holds an event that cannot be read. If a newer walkaway wrote it, upgrade.')
    ) as type,
    event.job, event.outcome, event.exit_code, data
from parsed;

create or replace view _log as from _recent union all by name from _packed;

-- ===== Part 2: the fold. walkaway's own queries use this part too, as views.sql explains.

-- macro _ranges: The ranges of job ids under one key of an event.
create or replace macro _ranges(data, key) as (data->key)::bigint[][];

-- macro _state_name: The name of a state's code. The codes are those of the Python fold.
create or replace macro _state_name(code) as
    ['blocked', 'ready', 'assigned', 'running', 'succeeded', 'failed', 'canceled', 'removed'][code];

-- macro _state_code: The code of a state that a range of jobs can be moved to.
create or replace macro _state_code(state) as case state
    when 'blocked' then 1 when 'ready' then 2 when 'assigned' then 3 when 'failed' then 6 when 'canceled' then 7 else 8 end;

-- macro _job_name: A job with no name in its chunk is called by its id plus one.
create or replace macro _job_name(name, id) as coalesce(nullif(name, ''), (id + 1)::varchar);

-- view _rare: Events other than starts and ends.
-- needs: _log
create or replace view _rare as
select line, position, stream, time, type, data::json as data
from _log where type <> 'Started' and type <> 'Ended';

-- view _spans: The ranges of jobs whose state each event sets. `step` orders those of one event.
-- needs: _rare
create or replace view _spans as
with moves as (
    select line, stream, type, data, unnest(case type
        when 'Materialized' then [
            {step: 0, state: 'ready', jobs: [[(data->>'first')::bigint, (data->>'first')::bigint + (data->>'count')::bigint]]},
            {step: 1, state: 'blocked', jobs: _ranges(data, 'blocked')},
            {step: 1, state: 'canceled', jobs: _ranges(data, 'canceled')}]
        when 'Released' then [
            {step: 0, state: 'ready', jobs: _ranges(data, 'lost')},
            {step: 1, state: 'ready', jobs: _ranges(data, 'returned')}]
        else [{step: 0, jobs: _ranges(data, 'jobs'), state: case type
            when 'Assigned' then 'assigned' when 'Failed' then 'failed' when 'Canceled' then 'canceled'
            when 'Removed' then 'removed'
            when 'Requeued' then if((data->>'blocked')::boolean, 'blocked', 'ready') else 'ready' end}]
    end) as move
    from _rare
    where type in (
        'Materialized', 'Unblocked', 'Assigned', 'Returned', 'Released', 'Requeued', 'Failed', 'Canceled', 'Removed'
    )
)
select line, type, step, state, runner, reason, span[1] as start, span[2] as stop
from (
    select line, type, move.step, move.state, coalesce(data->>'runner', stream) as runner,
        data->>'reason' as reason, unnest(move.jobs) as span
    from moves
);

-- view _states: A job's state is set by the last event that names it.
-- needs: _spans, _log
create or replace view _states as
with moves as (
    select unnest(range(start, stop)) as job, line * 32 + step * 16 + _state_code(state) as rank,
        false as started, null::integer as exit_code, null::varchar as outcome
    from _spans
    union all
    select job, line * 32 + case when type = 'Started' then 4 when outcome = 'succeeded' then 5
            when outcome in ('interrupted', 'lost') then 2 when outcome = 'canceled' then 7 else 6 end,
        type = 'Started', exit_code, outcome
    from _log where type = 'Started' or type = 'Ended'
)
select job as id, _state_name(max(rank) & 15) as state, count(*) filter (started) as attempts,
    arg_max_null(exit_code, rank) filter (started or outcome is not null) as exit_code
from moves group by job;

-- ===== Part 3: the results.

create or replace view _batches as
select (data->>'first')::bigint as first, coalesce(list_sum((data->'counts')::bigint[]), 0)::bigint as size
from _rare where type = 'Added';

-- Jobs that were canceled or removed before they were materialized have a change of 1, and -1 when that was undone.
create or replace view _drops as
select span[1] as start, span[2] as stop, if((data->>'undo')::boolean, -1, 1) as change,
    if((data->>'removed')::boolean, 'removed', 'canceled') as state
from (select data, unnest(_ranges(data, 'jobs')) as span from _rare where type = 'Dropped');

create or replace table _chunk_files as
select distinct data->>'chunk' as chunk, (data->>'chunk_first')::bigint as first from _rare where type = 'Materialized';

-- read_text refuses an empty list of files, but not a name that no file has.
set variable chunks = (select coalesce(list(_pattern('jobs/' || chunk)), [_pattern('jobs/none')]) from _chunk_files);

-- A chunk that is missing or is not JSON gives no names. The states do not depend on it.
create or replace view _names as
with chunks as (
    select regexp_extract(filename, '.*/jobs/(.*)', 1) as chunk,
        try(json_transform(content, '{"commands": ["VARCHAR"], "names": ["VARCHAR"]}')) as jobs
    from read_text(getvariable('chunks'))
)
select id, _job_name(any_value(name), id) as name from (
    select first + unnest(range(len(jobs.commands))) as id, unnest(jobs.names) as name
    from chunks join _chunk_files using (chunk)
) group by id;

-- A row for each job, materialized or not. `attempts` counts those that started.
create or replace view job_states as
with dropped as (
    select id, state from (select unnest(range(start, stop)) as id, change, state from _drops)
    group by id, state having sum(change) > 0
)
select id, name, coalesce(_states.state, dropped.state, 'unmaterialized') as state,
    coalesce(attempts, 0) as attempts
from (select unnest(range(first, first + size)) as id from _batches) jobs
left join _states using (id) left join dropped using (id) left join _names using (id)
order by id;

-- What `walkaway replay` prints. It counts jobs that are not materialized without making a row for each.
create or replace view workflow as
with latest as (
    select any_value(data->'settings'->>'name') filter (type = 'Created') as name,
        arg_max(data, line) filter (type in ('Finished', 'Reopened')) as ending,
        arg_max(data, line) filter (type in ('Paused', 'Resumed', 'Closing')) as pause,
        arg_max(data, line) filter (type in ('LeaseAcquired', 'LeaseReleased')) as lease
    from _rare
), open_requests as (
    select data->>'id' from _rare where type like '%Requested'
    except select data->>'request' from _rare where type = 'Acknowledged'
), counts as (
    select (select coalesce(sum(size), 0) from _batches)::bigint as total,
        (select coalesce(sum((stop - start) * change), 0) from _drops where state = 'canceled')::bigint as dropped,
        (select coalesce(sum((stop - start) * change), 0) from _drops where state = 'removed')::bigint as omitted,
        count(*) as materialized, histogram(state)::map(varchar, bigint) as by_state
    from _states
)
select name,
    case when (ending->>'type') = 'Finished' and not exists (from open_requests) then ending->>'verdict'
        when (pause->>'type') = 'Paused' then 'paused' else 'running' end as state,
    getvariable('head') as position,
    {
        total: total - omitted - coalesce(by_state['removed'], 0),
        unmaterialized: total - materialized - dropped - omitted,
        blocked: coalesce(by_state['blocked'], 0), ready: coalesce(by_state['ready'], 0),
        assigned: coalesce(by_state['assigned'], 0), running: coalesce(by_state['running'], 0),
        succeeded: coalesce(by_state['succeeded'], 0), failed: coalesce(by_state['failed'], 0),
        canceled: coalesce(by_state['canceled'], 0) + dropped, removed: coalesce(by_state['removed'], 0) + omitted
    } as jobs,
    if((lease->>'type') = 'LeaseAcquired',
        {epoch: (lease->>'epoch')::integer, host: lease->'holder'->>'host', pid: (lease->'holder'->>'pid')::integer},
        null) as submitter,
    if((pause->>'type') = 'Paused', {cause: pause->>'cause', detail: coalesce(pause->>'detail', '')}, null) as paused
from latest, counts;

commit;
