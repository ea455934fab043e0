"""A script that is edited and run again makes only those calls again whose code or arguments have changed."""

import json
import subprocess
import sys

SCRIPT = """
import json, os, walkaway
from model import fit

def combine(parts):
    return sum(parts)

flow = walkaway.Workflow()
parts = [flow.call(fit, args=(seed,), name=f"fit-{seed}") for seed in (1, 2)]
flow.call(combine, args=(parts,), name="total")
for word in ("a", "c"):
    flow.call(str.upper, args=(word,))
flow.call(abs, args=(flow.call(int, args=("-5",)),), name="five")
if os.path.exists("output"):
    run = walkaway.open()
    changes = run.update(flow)
else:
    run, changes = flow.submit(local=True, slots=1), None
print(json.dumps([changes, list(run.values()), run.wait()]))
"""


def test_update_runs_what_changed_and_values_keep_the_scripts_order(shell):
    def run_script(text):
        shell.write("script.py", text)
        return json.loads(
            subprocess.check_output([sys.executable, "script.py"], cwd=shell.folder, env=shell.env)
        )

    shell.write("model.py", "def fit(seed):\n    return seed\n")
    first = [1, 2, 3, "A", "C", -5, 5]
    assert run_script(SCRIPT) == [None, first, "succeeded"]
    assert run_script("# Only a comment.\n" + SCRIPT) == [{}, first, "succeeded"]

    shell.write("model.py", "def fit(seed):\n    return 10 * seed\n")
    changes, values, _ = run_script(SCRIPT.replace('"a", "c"', '"b", "c"'))
    assert changes == {"changed: command": 2, "dependents": 1, "new": 1, "removed": 1}
    assert values == [10, 20, 30, "B", "C", -5, 5]
    assert shell.query("select count(*) from attempts where attempt is not null") == [(11,)]
    shell("replay", "--verify")
