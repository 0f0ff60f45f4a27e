"""Run in the guest, once root has turned user namespaces off."""

from guest import HOME, configure, fleet, shell, status


def test_a_spawn_is_refused_until_landlock_alone_is_opted_in_to():
    configure()
    assert "user.max_user_namespaces" in fleet("spawn", status=1)["error"]["hint"]
    configure(sandbox={"fallback": "landlock", "maxLandlockAbi": 4})
    fleet("spawn", "--id=alone")
    tries = f"touch new && echo workspace; touch {HOME}/other && echo home; cat {HOME}/.ssh/key; git add .; echo $?"
    assert (shell("alone", tries), status("alone")["sandbox"]) == (["workspace", "126"], "landlock")
    fleet("stop", "alone")
