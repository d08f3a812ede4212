# docker compose up                   the daemon (8642), Prometheus (9090), Alertmanager (9093) and Grafana (3000)
# docker compose --profile demo up    the same, with simulated traffic
# docs/deploy.md says how to sign in.
name: ridgewatch

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-postgres-image: &postgres-image postgres:17.6-alpine

services:
  # Makes the token and the passwords at the first start. Each has a volume that only its users mount.
  secrets:
    image: *postgres-image
    entrypoint: [sh, /make-secrets.sh, /secrets]
    network_mode: none
    volumes:
      - ./deploy/make-secrets.sh:/make-secrets.sh:ro
      - ridgewatch-secret:/secrets/ridgewatch
      - postgres-secret:/secrets/postgres
      - grafana-secret:/secrets/grafana

  postgres:
    image: *postgres-image
    restart: unless-stopped
    environment:
      POSTGRES_USER: ridgewatch
      POSTGRES_PASSWORD_FILE: /secrets/postgres/password
    volumes:
      - postgres-secret:/secrets/postgres:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ridgewatch]
      interval: 2s
      retries: 30
    depends_on:
      secrets: {condition: service_completed_successfully}

  ridgewatch:
    <<: *confined
    build: .
    environment:
      RIDGEWATCH_DATABASE_FILE: /secrets/postgres/url
      RIDGEWATCH_TOKEN_FILE: /secrets/ridgewatch/token
    ports: ["127.0.0.1:8642:8642"]
    volumes:
      - ridgewatch-secret:/secrets/ridgewatch:ro
      - postgres-secret:/secrets/postgres:ro
      # - ./ridgewatch.yaml:/data/ridgewatch.yaml:ro
    depends_on:
      postgres: {condition: service_healthy}

  demo:
    <<: *confined
    profiles: [demo]
    build: .
    command: [demo, --url, "http://ridgewatch:8642"]
    environment:
      RIDGEWATCH_TOKEN_FILE: /secrets/ridgewatch/token
    volumes:
      - ridgewatch-secret:/secrets/ridgewatch:ro
    init: true
    healthcheck: {disable: true}
    depends_on:
      ridgewatch: {condition: service_healthy}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://localhost:9090
      - --web.user-assets=/docs  # the runbook, which is then at hand when the daemon is not
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - ./docs:/docs:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./deploy/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana-secret:/secrets/grafana:ro
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      secrets: {condition: service_completed_successfully}

volumes:
  ridgewatch-secret:
  postgres-secret:
  grafana-secret:
  postgres:
  prometheus:
  alertmanager:
  grafana:
