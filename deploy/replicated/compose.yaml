name: anabranch-replicated

x-replica: &replica
  image: anabranch:0.1.0
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  environment:
    # Only the replicas are on PostgreSQL's network, so there is no TLS on it.
    ANABRANCH_STORE: postgres://anabranch@postgres/anabranch?sslmode=disable
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    # nginx reads nothing from a replica while its client is not reading, so a ping would go unanswered and end
    # the call. This matches nginx's send_timeout, and nginx looks for dead clients itself.
    ANABRANCH_KEEPALIVE: 7200
  depends_on:
    postgres: { condition: service_healthy }
  networks: [default, store]
  restart: unless-stopped
  stop_grace_period: 35s
  configs:
    - source: settings
      target: /etc/anabranch/anabranch.toml
  secrets: [tokens, tls.crt, tls.key]
  mem_limit: 4g
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 65536

services:
  balancer:
    image: nginx:1.22
    user: nginx
    depends_on: [replica-1, replica-2]
    restart: unless-stopped
    ports:
      - "8815:8815"
    configs:
      - source: balancer
        target: /etc/nginx/nginx.conf
    secrets: [tls.crt, tls.key]
    tmpfs: [/tmp]
    ulimits:
      nofile: 65536
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  replica-1: *replica
  replica-2: *replica

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: anabranch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    networks: [store]
    restart: unless-stopped
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, anabranch]
      interval: 2s
      retries: 30

networks:
  store:
    internal: true

configs:
  settings:
    file: ../anabranch.toml
  balancer:
    file: nginx.conf

secrets:
  tokens:
    file: ../secrets/tokens
  tls.crt:
    file: ../secrets/tls.crt
  tls.key:
    file: ../secrets/tls.key

volumes:
  store:
