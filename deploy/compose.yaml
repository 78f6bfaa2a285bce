# skillkey with Vault and PostgreSQL, to try on one machine. Vault is in dev mode, and everything
# is in memory: `docker compose down` forgets it all. docs/deploy.md has the steps.

name: skillkey

x-locked-down: &locked-down
  user: "10001:10001"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["state:/var/lib/skillkey"]

x-skillkey: &skillkey
  <<: *locked-down
  image: skillkey:0.1.0
  pull_policy: never
  network_mode: service:vault

services:
  # The others join its network, so they reach each other on loopback, and Vault has one address
  # for the broker and for `skillkey run` on the host.
  vault:
    <<: *locked-down
    image: hashicorp/vault:2.0.1
    entrypoint: [vault]
    command: [server, -dev, -dev-no-store-token, -dev-listen-address=0.0.0.0:8200]
    environment:
      VAULT_ADDR: http://127.0.0.1:8200
      VAULT_DEV_ROOT_TOKEN_ID: ${VAULT_TOKEN:?choose a root token for this Vault}
    ports: ["127.0.0.1:8200:8200", "127.0.0.1:8710:8710"]
    healthcheck:
      test: [CMD, vault, status]
      interval: 2s
      retries: 30

  postgres:
    image: postgres:15-bookworm
    command: [postgres, -c, listen_addresses=127.0.0.1]
    network_mode: service:vault
    environment:
      POSTGRES_USER: skillkey
      POSTGRES_PASSWORD: ${PGPASSWORD:?choose a password for this database}
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    tmpfs: [/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 30

  # The only skillkey process that has the root token.
  setup:
    <<: *skillkey
    build: {context: .., dockerfile: deploy/Dockerfile}
    command:
      - setup
      - --dir=/var/lib/skillkey/broker
      - --database=postgres://skillkey@127.0.0.1:5432/skillkey
      - --audit-file=/var/lib/skillkey/audit.log
      - --listen=0.0.0.0:8710
      # Plain HTTP is safe here only because the port is published on the host's loopback.
      - --proxy-ends-tls
      - --public-url=http://127.0.0.1:8710
    environment:
      VAULT_ADDR: http://127.0.0.1:8200
      VAULT_TOKEN: ${VAULT_TOKEN:?}
      PGPASSWORD: ${PGPASSWORD:?}
    depends_on:
      vault: {condition: service_healthy}
      postgres: {condition: service_healthy}

  broker:
    <<: *skillkey
    command: [serve, --config=/var/lib/skillkey/broker/skillkey.toml]
    environment:
      PGPASSWORD: ${PGPASSWORD:?}
    stop_grace_period: 30s
    depends_on:
      setup: {condition: service_completed_successfully}

volumes:
  state:
    driver_opts: {type: tmpfs, device: tmpfs, o: "uid=10001,gid=10001,mode=700"}
