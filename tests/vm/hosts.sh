# Read by guest.sh: it makes a second account a host, first with the fleet's own Nomad and then with a team's.
echo "a second account as a host"
useradd -m -u 1001 -s /bin/bash builder
loginctl enable-linger builder
systemctl start user@1001 ssh
as_tester 'ssh-keygen -q -t ed25519 -N "" -f .ssh/id_ed25519 && ssh-keyscan -T 120 localhost >.ssh/known_hosts 2>/dev/null'
install -d -o builder -m 700 /home/builder/.ssh
install -o builder -m 600 /home/tester/.ssh/id_ed25519.pub /home/builder/.ssh/authorized_keys
check hosts a_client_without_root_places_workers_under_their_own_limits

mkdir /srv/nomad
(
  cd /srv/nomad
  PATH=$PATH:/mnt/in
  sh /mnt/in/team_cluster.sh files 127.0.0.1 >/dev/null
  systemd-run -q --unit=team-server /mnt/in/nomad agent -config="$PWD/server.hcl"
  sh /mnt/in/team_cluster.sh token >/dev/null 2>&1
  systemd-run -q --unit=team-client /mnt/in/nomad agent -config="$PWD/client.hcl"
  chown tester token global-cli-nomad-key.pem
  export NOMAD_ADDR=https://127.0.0.1:4646 NOMAD_CACERT=nomad-agent-ca.pem NOMAD_TOKEN="$(cat admin-token)"
  export NOMAD_CLIENT_CERT=global-cli-nomad.pem NOMAD_CLIENT_KEY=global-cli-nomad-key.pem NOMAD_NAMESPACE=agents
  until nomad node status | grep -q ready; do sleep 1; done
  check hosts a_team_s_client_that_runs_as_root_holds_a_worker
  nomad job stop -detach "$(nomad job status | grep -o '^agent-fleet-[^ ]*')" >/dev/null
  check hosts signalling_that_task_has_stopped_the_worker
)
systemctl stop team-client team-server
loginctl disable-linger builder
systemctl stop user@1001
