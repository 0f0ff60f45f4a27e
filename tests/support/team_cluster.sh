# Set up Nomad as a team would, with Nomad's own tools and its usual ports. The test hosts and the VM both use this.
#   team_cluster.sh files ADDRESS   Write the certificates, server.hcl and client.hcl into the current folder.
#   team_cluster.sh token           Once the server runs, make the namespace `agents`, and a token for it in `token`.
set -e
export CHECKPOINT_DISABLE=1

agent_config() {
  cat <<END
data_dir = "$PWD/$1-data"
disable_update_check = true
disable_anonymous_signature = true
log_level = "warn"
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
acl { enabled = true }
tls {
  http = true
  rpc = true
  verify_server_hostname = true
  verify_https_client = true
  ca_file = "$PWD/nomad-agent-ca.pem"
  cert_file = "$PWD/global-$1-nomad.pem"
  key_file = "$PWD/global-$1-nomad-key.pem"
}
END
}

if [ "$1" = files ]; then
  nomad tls ca create
  for role in server client cli; do nomad tls cert create "-$role"; done
  { agent_config server; cat <<END; } >server.hcl
advertise {
  http = "$2"
  rpc = "$2"
  serf = "$2"
}
server {
  enabled = true
  bootstrap_expect = 1
}
END
  { agent_config client; cat <<END; } >client.hcl
bind_addr = "127.0.0.1"
ports { http = 5646 }
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
datacenter = "office"
client {
  enabled = true
  node_pool = "builders"
  servers = ["$2"]
  network_interface = "lo"
  cpu_total_compute = 1000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist" = "raw_exec"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
END
else
  export NOMAD_ADDR=https://127.0.0.1:4646 NOMAD_CACERT=nomad-agent-ca.pem
  export NOMAD_CLIENT_CERT=global-cli-nomad.pem NOMAD_CLIENT_KEY=global-cli-nomad-key.pem
  until nomad acl bootstrap -t '{{.SecretID}}' >admin-token; do sleep 1; done
  NOMAD_TOKEN=$(cat admin-token)
  export NOMAD_TOKEN
  nomad namespace apply agents
  cat >policy.hcl <<END
namespace "agents" { capabilities = ["list-jobs", "read-job", "submit-job"] }
node { policy = "read" }
END
  nomad acl policy apply agent-fleet policy.hcl
  nomad acl token create -policy agent-fleet -t '{{.SecretID}}' >token
fi
