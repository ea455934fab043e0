"""The config file: what beats what, and what a mistake in it looks like."""

import pytest
from click.testing import CliRunner

from walkaway.api import submission
from walkaway.api.user_config import apply_config, defaults_from_variables
from walkaway.cli.main import walkaway
from walkaway.common.errors import InputError
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.model.settings import Group
from walkaway.workflow.read.from_dict import workflow_from_table
from walkaway.workflow.spec.options import Options

CONFIG = """
account = "top"
partition = "top"
qos = "top"
gres = "top"
walltime = 04:00:00
lease = "2m"
retries = 2
notify = "top"
max-failures = 5
sbatch = ["--constraint=top", "--comment=top", "--nice=1"]
pools = { db = 1, licence = 1, disk = 1 }

[profiles.gpu]
account = "profile"
partition = "profile"
qos = "profile"
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in ("SLURM_JOB_ID", "SBATCH_ACCOUNT"):
        monkeypatch.delenv(name, raising=False)
    path = tmp_path / "walkaway/config.toml"
    path.parent.mkdir()
    path.write_text(CONFIG)
    return path


def settled(file=None, local=False, **flags):
    spec = workflow_from_table({"jobs": ["true"], **(file or {})}, "flow.toml")
    options, _ = apply_config(spec, Options.of(**flags), local=local)
    return spec, options, compile_settings(spec, options, cwd="/", backend="slurm")


def test_a_flag_beats_the_file_which_beats_the_profile_which_beats_the_top(config):
    file = {"groups": {"default": {"account": "file", "partition": "file"}}}
    group = settled(file, profile="gpu", account="flag")[2].groups["default"]
    assert (group.account, group.partition, group.qos, group.gres) == ("flag", "file", "profile", "top")
    assert group.walltime_s == 4 * 3600


def test_the_file_wins_even_with_the_built_in_default(config):
    settings = settled()[2]
    assert (settings.timing.lease_s, settings.limits.max_failures, settings.hooks.notify) == (120, 5, "top")
    file = {"lease": "60s", "notify": "file", "groups": {"default": {"max_failures": "none"}}}
    settings = settled(file)[2]
    assert (settings.timing.lease_s, settings.limits.max_failures, settings.hooks.notify) == (
        60,
        None,
        "file",
    )
    assert settled(file, notify="")[2].hooks.notify is None


def test_a_job_keeps_its_own_value(config):
    spec, options, settings = settled({"jobs": ["true", {"command": "true", "retries": 0}]})
    draft = compile_batch(spec, options, batch="b", groups=settings.groups, earlier=None)
    assert {name: needs.retries for needs, name in draft.needs.items()} == {"1": 2, "2": 0}


def test_lists_are_overridden_item_by_item(config):
    file = {"pools": {"db": 2}, "groups": {"default": {"sbatch": ["--constraint=file"]}}}
    settings = settled(file, sbatch=["comment=flag"], pool=["licence=3"])[2]
    assert sorted(settings.groups["default"].sbatch) == ["--comment=flag", "--constraint=file", "--nice=1"]
    assert settings.limits.pools == {"db": 2, "licence": 3, "disk": 1}


def test_allocation_options_are_left_out_where_no_node_is_wanted(config, monkeypatch):
    assert not settled(local=True, profile="gpu")[1].has_allocation_option
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    options = settled()[1]
    assert not options.has_allocation_option and options.retries == 2
    assert settled(profile="gpu")[1].account == "profile"
    assert settled(partition="flag")[1].account == "top"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("acount = 'a'", "config.toml: unknown key 'acount'. Did you mean 'account'?"),
        ("[profile.gpu]\ncpus = 1", "Did you mean 'profiles'?"),
        ("[profiles]\ncpus = 1", "a heading of its own"),
        ("[profiles.gpus]", "has no [profiles.gpu]. Did you mean 'gpus'?"),
        ("[profiles.gpu]\ncpus = 'many'", "config.toml, profile gpu: cpus: 'many' is not a whole number"),
        ("account = proj", "Text needs quotes"),
        ("pack_output = 'no'", "expected true or false"),
        ("max_nodes = 1\nmax-nodes = 2", "twice"),
        ("sbatch = ['-A proj']", "with the key `account`"),
    ],
)
def test_a_mistake_is_named(config, text, message):
    config.write_text(text)
    with pytest.raises(InputError) as raised:
        settled(profile="gpu")
    assert message in str(raised.value)


@pytest.mark.parametrize("value", ["true", "[[1]]", "{ a = [] }", "2020-01-01", "-1.5", "nan"])
def test_a_value_of_any_type_is_taken_or_refused(config, value):
    refused = 0
    for key in Options.__struct_fields__:
        config.write_text(f"{key} = {value}")
        try:
            settled()
        except InputError as error:
            assert str(config) in str(error)
            refused += 1
    assert refused >= len(Options.__struct_fields__) - 3


def test_with_no_home_there_is_no_config(monkeypatch):
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.setenv("HOME", "/dev/null/home")
    assert settled()[1] == Options()
    with pytest.raises(InputError, match="does not exist"):
        settled(profile="gpu")


def test_sbatch_account_means_slurm_only_on_a_login_node(config, monkeypatch):
    spec = workflow_from_table({}, "flow.toml")
    monkeypatch.setenv("SBATCH_ACCOUNT", "proj")
    monkeypatch.setattr(submission.shutil, "which", lambda name: "/bin/sbatch")
    assert submission._choose_backend(spec, Options(), None) == "slurm"
    assert submission._choose_backend(spec, Options(), True) == "local"
    monkeypatch.setattr(submission.shutil, "which", lambda name: None)
    assert submission._choose_backend(spec, Options(), None) == "local"

    def sources(**group):
        return [each.source for each in defaults_from_variables(Group(**group)) if each.key == "account"]

    assert sources() == ["$SBATCH_ACCOUNT"]
    assert sources(account="other") == sources(sbatch=("-Aother",)) == []


def test_dry_run_shows_where_defaults_came_from_and_the_first_commands(config, tmp_path):
    config.write_text("retries = 2\ntimeout = '1h'\ncpus = 4\n[profiles.short]\ntimeout = '5m'")
    flow = tmp_path / "flow.json"
    flow.write_text("""["prepare", {"command": "fit {x} {n}", "sweep": {"x": ["a b"], "n": "1..1000000"}}]""")
    words = f"submit {flow} --local --dry-run --cpus 1 --profile short -o {tmp_path}/output"
    assert CliRunner().invoke(walkaway, words.split()).stdout.splitlines()[1:] == [
        "Defaults:",
        f"  timeout = 5m  (from {config}, profile short)",
        f"  retries = 2  (from {config})",
        "The first 5 commands:",
        "  prepare",
        *(f"  fit 'a b' {n}" for n in (1, 2, 3, 4)),
    ]


def test_help_has_every_option_under_a_heading():
    text = CliRunner().invoke(walkaway, ["submit", "--help"]).stdout
    assert text.index("\nCommon options:\n  -A, --account") < text.index("\nTiming:\n  --lease")
    assert "\nOptions:" not in text  # Name a new option in the headings of cli/options.py.
    for option in walkaway.get_command(None, "submit").params[1:]:
        assert option.opts[-1] in text


def test_the_cluster_comes_from_a_flag_the_file_or_the_config(config):
    config.write_text('cluster = "top"')
    assert settled()[2].cluster == "top"
    assert settled({"cluster": "file"})[2].cluster == "file"
    assert settled({"groups": {"default": {"cluster": "file"}}})[2].cluster == "file"
    assert settled({"cluster": "file"}, cluster="flag")[2].cluster == "flag"
    assert settled(local=True)[1].cluster is None


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("alps,eiger", "several clusters"),
        (["alps", "eiger"], "several clusters"),
        ("ALL", "several clusters"),
        ("alps eiger", "not a cluster's name"),
        ("--all", "not a cluster's name"),
    ],
)
def test_anything_but_one_cluster_is_refused(config, value, words):
    with pytest.raises(InputError, match=f"flow.toml: cluster: .*{words}"):
        settled({"cluster": value})
