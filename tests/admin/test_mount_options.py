import pytest

from walkaway.admin import mount_options, storage

NFS = "rw,relatime,vers=4.2,rsize=524288,namlen=255,proto=tcp,timeo=600,sec=sys,local_lock=none"


@pytest.fixture
def warnings(tmp_path, monkeypatch):
    """By check, the cause and the mend of each warning about a mount."""
    monkeypatch.setattr(storage, "MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr(mount_options, "BEEGFS_CLIENTS", tmp_path / "beegfs")
    monkeypatch.setenv("PATH", "/nowhere")

    def check(kind, options):
        (tmp_path / "mounts").write_text(
            f"a / nfs soft,nocto 0 0\nb {tmp_path.resolve()} {kind} {options} 0 0\nc /other nfs soft 0 0\n"
        )
        *results, _purge = storage.check_storage(str(tmp_path / "output"), for_slurm=True)
        return {each.check: f"{each.detail} {each.mend}" for each in results if each.status == "warning"}

    return check


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("nfs4", f"{NFS},hard", {}),
        ("nfs4", f"{NFS},hard,softreval,nolock", {}),
        ("nfs4", f"{NFS},soft", {"nfs soft mount": "`hard`"}),
        ("nfs4", f"{NFS},softerr", {"nfs soft mount": "`softerr`"}),
        ("nfs4", f"{NFS},nocto", {"nfs nocto": "60 s"}),
        ("nfs4", f"{NFS},acregmin=0,acregmax=0,acdirmin=0,acdirmax=0,nocto,noac", {}),
        (
            "nfs4",
            f"{NFS},acregmin=600,acregmax=600,acdirmin=600,acdirmax=600",
            {"nfs lookup cache": "lookupcache=positive", "nfs attribute cache": "600 s"},
        ),
        ("nfs4", f"{NFS},acdirmax=600,lookupcache=pos", {}),
        ("nfs4", f"{NFS},acdirmax=600,lookupcache=none", {}),
        ("nfs", "rw,vers=3,hard,mountvers=3", {"nfs version": "vers=4.2"}),
        ("lustre", "rw,checksum,localflock,lazystatfs", {}),
        ("lustre", "rw,nolock,flock", {"lustre nolock": "without `nolock`"}),
        ("beegfs", "rw,cfgFile=/etc/a.conf", {"beegfs durability": "metadata server"}),
        ("xfs", "rw", {"filesystem": "--job"}),
        ("gpfs", "rw,soft", {}),
    ],
)
def test_each_harmful_option_is_named_with_its_mend(warnings, kind, options, expected):
    found = warnings(kind, options)
    assert found.keys() == expected.keys()
    for check, words in expected.items():
        assert words in found[check]


def test_a_beegfs_mount_is_judged_by_the_settings_of_its_own_client(tmp_path, warnings):
    for name, cache_ms, syncs in (("home", 0, 1), ("scratch", 2000, 0)):
        (tmp_path / "beegfs" / name).mkdir(parents=True)
        (tmp_path / "beegfs" / name / "config").write_text(
            f"cfgFile = /etc/{name}.conf\nconnAuthFile = \n"
            f"tuneENOENTCacheValidityMS = {cache_ms}\ntuneRemoteFSync = {syncs}\n"
        )
    assert list(warnings("beegfs", "rw,cfgFile=/etc/home.conf")) == ["beegfs durability"]
    found = warnings("beegfs", "rw,cfgFile=/etc/scratch.conf")
    assert "2,000 ms" in found["beegfs lookup cache"]
    assert "tuneRemoteFSync" in found["beegfs fsync"]
