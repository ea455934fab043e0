"""A toy training loop. On SIGTERM it ends its epoch, saves its state and exits with 85."""

import json
import os
import signal
import sys
import time
from pathlib import Path

EPOCHS = 65
EPOCH_S = 1
CONTINUE_ME = 85


def main(rate, seed):
    warnings = []
    signal.signal(signal.SIGTERM, lambda number, frame: warnings.append(number))
    checkpoint = Path(f"checkpoints/{rate}-{seed}.json")
    state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"epoch": 0, "loss": int(seed)}
    while state["epoch"] < EPOCHS and not warnings:
        time.sleep(EPOCH_S)
        state = {"epoch": state["epoch"] + 1, "loss": state["loss"] * (1 - float(rate))}
        print(f"epoch {state['epoch']} on GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}", flush=True)
    # The final state is saved too, because the signal can come at the very end, and then the job runs again.
    draft = checkpoint.with_suffix(".tmp")
    draft.write_text(json.dumps(state))
    draft.replace(checkpoint)  # A kill during the write leaves the last checkpoint whole.
    if warnings:
        return CONTINUE_ME
    Path(f"models/{rate}-{seed}.json").write_text(json.dumps(state))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
