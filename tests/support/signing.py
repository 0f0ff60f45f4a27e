"""Gives the user a new key, with which their git signs and verifies commits."""

import subprocess

from tests.support.work import git


def run(user, *words):
    return subprocess.run(words, env=user.env, check=True, capture_output=True, text=True).stdout


def configure_git(user, settings):
    for key, value in settings.items():
        user.git("config", "--global", key, str(value))


def sign_with_ssh(user):
    """Returns the file of the private key."""
    key = user.write(".ssh/signers", "").with_name("signing")
    run(user, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    signers = user.write(".ssh/signers", f"* {key.with_suffix('.pub').read_text()}")
    settings = {"gpg.format": "ssh", "user.signingKey": "~/.ssh/signing.pub", "gpg.ssh.allowedSignersFile": signers}
    configure_git(user, {"commit.gpgSign": "true", **settings})
    return key


def sign_with_gpg(user):
    """Git finds this key by the user's name and email. The caller ends the agent, with `gpgconf --kill all`."""
    run(user, "gpg", "--batch", "--passphrase=", "--quick-generate-key", "Ada <ada@example.com>", "ed25519", "sign")
    configure_git(user, {"commit.gpgSign": "true", "user.name": "Ada", "user.email": "ada@example.com"})


def signatures(user, revisions):
    """Git's letter for each commit: G for a good signature, and N for none."""
    return "".join(git(user, "log", "--format=%G?", revisions).split())
