# A whole farm on one machine. docs/deploying.md has the commands that start it.
name: evalfarm

x-evalfarm: &evalfarm
  image: evalfarm
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped

x-shared: &shared
  EVALFARM_NATS_URL: nats://farm:${NATS_PASSWORD:?set it in deploy/.env}@nats:4222
  EVALFARM_TRACES_URL: file:///traces

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: farm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, farm]
      interval: 2s
      retries: 30

  nats:
    image: nats:2.11
    restart: unless-stopped
    command: [--jetstream, --store_dir, /data, --user, farm, --pass, "${NATS_PASSWORD}"]
    volumes: [queue:/data]

  coordinator:
    <<: *evalfarm
    command: [serve, --listen, "0.0.0.0:8787"]
    environment:
      <<: *shared
      EVALFARM_DATABASE_URL: postgres://farm:${POSTGRES_PASSWORD}@postgres/farm
      EVALFARM_SETTINGS: /etc/evalfarm/settings.yaml
      EVALFARM_WEBHOOK_URL:
      EVALFARM_LOGIN_KEY:
    ports: ["127.0.0.1:8787:8787"]
    volumes: [traces:/traces, ./settings.yaml:/etc/evalfarm/settings.yaml:ro]
    depends_on:
      postgres: {condition: service_healthy}
      nats: {condition: service_started}

  worker:
    <<: *evalfarm
    command: [worker]
    environment:
      <<: *shared
      EVALFARM_TRUST_FILE: /etc/evalfarm/trust.yaml
    # Provider keys, and the secrets that trust.yaml lists.
    env_file: [{path: worker.env, required: false}]
    volumes: [traces:/traces, ./trust.yaml:/etc/evalfarm/trust.yaml:ro]
    depends_on: [nats]
    # Long enough to finish the jobs under way.
    stop_grace_period: 11m
    deploy: {replicas: 2}

volumes:
  database:
  queue:
  traces:
