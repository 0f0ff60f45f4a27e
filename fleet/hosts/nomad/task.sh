# This is the task of every job that agent-fleet posts. It never starts work.
#   hold UNIT NODE NODE=UID...          Last as long as the unit does, and stop the unit when signalled.
#   probe MACHINE-ID NODE NODE=UID...   Check the node. team.py explains each exit status.
# Nomad would expand a dollar sign or a percent sign that is followed by a brace, so this script has neither.
mode=$1 subject=$2 node=$3
shift 3
for account; do
  case $account in "$node="*) uid=$(echo "$account" | cut -d= -f2) ;; esac
done

# A team's client usually runs as root, and systemctl reaches a user's manager only as that user.
as_user=
if [ "$(id -u)" != "$uid" ]; then
  as_user="setpriv --reuid=$uid --regid=$(id -g "$uid") --clear-groups"
  XDG_RUNTIME_DIR=
fi
[ -n "$XDG_RUNTIME_DIR" ] || XDG_RUNTIME_DIR=/run/user/$uid
export XDG_RUNTIME_DIR
unset DBUS_SESSION_BUS_ADDRESS
manager() { $as_user systemctl --user "$@"; }

if [ "$mode" = probe ]; then
  [ "$(cat /etc/machine-id)" = "$subject" ] || exit 10
  $as_user true || exit 11
  manager show --property=Version || exit 12
  exit 0
fi

# The shell runs a trap during `wait`, but not during `sleep`.
pause() { sleep "$1" & wait $!; }
trap 'kill $!; manager stop "$subject"; exit 0' TERM INT

# The home starts the unit at about the same time as this task. If it never does, it stops this job.
seconds=1
until pid=$(manager show --value --property=MainPID "$subject") && [ "$pid" -gt 0 ]; do
  # Once Nomad's executor has gone, nothing would ever stop this task.
  kill -0 "$PPID" || exit 1
  pause "$seconds"
  [ "$seconds" -ge 5 ] || seconds=$((seconds + 1))
done
while kill -0 "$pid"; do pause 2; done
