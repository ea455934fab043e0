#!/bin/sh
# Slurm runs this before each task of a job's `srun`, once it has given the task all the GPUs and CPUs of
# the step. It narrows them to the job's again. Slurm applies the `export` and `unset` lines that it prints.
# The variables start with SLURM_ so that they get here even under `srun --export=NONE`.
set -f
if [ "$SLURM_WALKAWAY_JOB_ID" != "$SLURM_JOB_ID" ]; then
    unset SLURM_WALKAWAY_CPUS SLURM_WALKAWAY_GPUS  # The job has submitted this one, which inherited them.
fi
if [ -n "$SLURM_WALKAWAY_CPUS" ]; then
    PATH=$PATH:/usr/bin:/bin taskset -pc "$SLURM_WALKAWAY_CPUS" "$SLURM_TASK_PID" >/dev/null
fi
for setting in $SLURM_WALKAWAY_GPUS; do
    case $setting in
        *=*) echo "export $setting" ;;
        *) echo "unset $setting" ;;
    esac
done
# Slurm takes only one such program, so the user's own runs from here.
if [ -n "$SLURM_WALKAWAY_NEXT_PROLOG" ]; then
    exec "$SLURM_WALKAWAY_NEXT_PROLOG"
fi
