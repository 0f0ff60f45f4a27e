# Run by root in the guest, at each of its two boots.
trap 'systemctl poweroff' EXIT
set -e
as_tester() { setpriv --reuid=1000 --regid=1000 --init-groups --reset-env sh -c "cd; $*"; }
check() { as_tester python3 -m pytest -q --tb=short -p no:cacheprovider --rootdir /mnt/in "/mnt/in/$1.py${2:+::test_$2}"; }
log_in() { # Not Type=exec: with PAM, systemd 252 never reports that start as done.
  systemd-run --unit=login -p PAMName=login -p User=tester sleep infinity
  until loginctl --no-legend | grep -v manager | grep -q tester && systemctl -q is-active user@1000; do sleep 1; done
}
log_out() { kill "$(systemctl show -P MainPID login)"; sleep 20; } # The user's manager stays for 10 s in any case.

if [ ! -e /root/rebooted ]; then
  uname -r
  systemctl --version | head -1
  as_tester python3 -m venv --without-pip venv
  as_tester python3 -m pip -q --python venv/bin/python install --no-compile --no-index --find-links /mnt/in/wheels agent-fleet
  if [ -e /mnt/in/only-hosts ]; then
    as_tester mkdir -m 700 .ssh
    . /mnt/in/hosts.sh
    echo ALL PASSED
    exit
  fi
  check sandbox_and_limits

  echo "logging out, with lingering"
  log_in
  check lifecycle start
  log_out
  check lifecycle all_still_run

  echo "logging out, without"
  log_in
  loginctl disable-linger tester
  log_out
  while systemctl -q is-active user@1000; do sleep 1; done
  log_in
  check lifecycle one_comes_back_and_the_others_resume

  echo "rebooting"
  check lifecycle add_a_schedule
  loginctl enable-linger tester
  touch /root/rebooted
  trap 'systemctl reboot' EXIT
  exit
fi
check lifecycle the_schedule_goes_on
check lifecycle one_comes_back_and_the_others_resume
check lifecycle the_timer_cleans_up
sysctl -qw user.max_user_namespaces=0
check without_namespaces
check lifecycle uninstall
[ ! -e /usr/lib/systemd/systemd-executor ] || python3 -m pytest -q --tb=short -p no:cacheprovider /mnt/in/apparmor.py
echo ALL PASSED
