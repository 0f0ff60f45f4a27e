# Run by root in the guest, at each boot.
trap 'systemctl poweroff' EXIT
set -e
as_tester() { setpriv --reuid=1000 --regid=1000 --init-groups --reset-env sh -c "cd; $*"; }
check() { as_tester python3 -m pytest -q --tb=short -p no:cacheprovider --rootdir /mnt/in "/mnt/in/$1.py"; }

uname -r
systemctl --version | head -1
as_tester python3 -m venv --without-pip venv
as_tester python3 -m pip -q --python venv/bin/python install --no-index --find-links /mnt/in/wheels agent-fleet
check sandbox_and_limits
sysctl -qw user.max_user_namespaces=0
check without_namespaces
echo ALL PASSED
