# What is known about the sockets that --socket can be given. In a pattern, * also matches a slash.

# These belong to systemd, to D-Bus or to a fleet, each of which starts programs for whoever connects.
refused:
  - /run/user/*/bus
  - /run/user/*/systemd/*
  - /run/systemd/*
  - /run/dbus/*
  - "*/agent-fleet*/owner.sock"
  - "*/agent-fleet*/gateway/worker.sock"
  - "*/agent-fleet*/runs/*"
  - "*/agent-fleet*/bus"
  - "*/agent-fleet*/systemd/*"

# The first kind that matches says what the grant opens.
kinds:
  - paths: ["*/docker.sock", "*/docker.raw.sock", "*/podman.sock", "*/containerd.sock", "*/buildkitd.sock"]
    opens: >-
      a container can mount any of your files, credentials too, and has its own network,
      so this is a way out of the sandbox
  - paths: ["*/S.gpg-agent*", "*/ssh-*/agent.*", "*ssh-agent*", "*/openssh_agent", "*/keyring/ssh", "*/gcr/ssh"]
    opens: it can sign and log in with the keys that this agent holds
  - paths: ["*/.s.PGSQL.*", "*/mysql*.sock", "*/mariadb*.sock", "*/mongodb*.sock", "*/redis*.sock", "*/valkey*.sock"]
    opens: >-
      it can read, change and delete whatever you can in that database server,
      and an administrator there can also reach the server's files
  - paths: ["*"]
    opens: it can ask of that server whatever you can, and the sandbox does not limit what the server does

# The worker gets each of these that names a granted socket, or that socket's folder.
variables: [CONTAINER_HOST, DOCKER_HOST, BUILDKIT_HOST, MYSQL_UNIX_PORT, PGHOST, SSH_AUTH_SOCK]
