# Two replicas on PostgreSQL, at ports 8000 and 8001. Either serves any session, so a load
# balancer in front of them needs no affinity.
#
#   export POSTGRES_PASSWORD=... WARMPREFIX_API_KEYS=web:... WARMPREFIX_ADMIN_KEYS=ops:...
#   export ANTHROPIC_API_KEY=...      # or OPENAI_API_KEY, or OPENAI_BASE_URL
#   docker compose -f deploy/compose.yaml up --build

name: warmprefix

x-replica: &replica
  build: ..
  environment:
    WARMPREFIX_DATABASE_URL: postgresql://warmprefix@postgres/warmprefix
    # Outside the URL, a password needs no escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a database password}
    WARMPREFIX_API_KEYS: ${WARMPREFIX_API_KEYS:?set to tenant:key}
    WARMPREFIX_ADMIN_KEYS: ${WARMPREFIX_ADMIN_KEYS:?set to name:key}
    # Passed on only when set.
    WARMPREFIX_MODEL:
    ANTHROPIC_API_KEY:
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
  # Shared, so that a refresh publishes the same profile files from either replica.
  volumes:
    - home:/data
  # This spares the service being process 1, which ignores default signals and inherits orphans.
  init: true
  restart: unless-stopped
  # More than the service takes to stop at its default settings. An idle replica stops much sooner.
  stop_grace_period: 630s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: warmprefix
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a database password}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=warmprefix]
      interval: 2s
      retries: 30
    restart: unless-stopped

  replica-1:
    <<: *replica
    ports:
      - 127.0.0.1:8000:8000
    depends_on:
      postgres:
        condition: service_healthy

  replica-2:
    <<: *replica
    ports:
      - 127.0.0.1:8001:8000
    # The first replica writes the starter profile into the shared volume.
    depends_on:
      replica-1:
        condition: service_healthy

volumes:
  database:
  home:
