from fleet.shim.proof import Prover


def finding(path, **options):
    prover = Prover()
    prover.landlock_paths = ["/"]  # Then it only tries to write, and does not ask for a read-only mount too.
    proof = {"promise": "it is read-only", "test": "read_only", "paths": [str(path)], "required": True, **options}
    [found] = prover.findings([proof])
    return found["status"], found["detail"]


def test_a_package_that_an_upgrade_has_removed_is_read_only_unless_it_could_be_made(tmp_path):
    assert finding("/proc/site-packages/fleet") == ("broken", "/proc/site-packages/fleet is missing")
    assert finding("/proc/site-packages/fleet", mayBeMissing=True) == ("held", "")
    assert finding(tmp_path / "site-packages/fleet", mayBeMissing=True) == ("broken", f"{tmp_path} is writable")
