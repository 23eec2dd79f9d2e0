# scenarios/three-sites.toml as a testbed, with mutual TLS. `deploy/up` builds the image and starts it.
# For any other scenario, see `sublet testbed`.
#
# Docker resolves the names under .localhost inside, and sublet takes them for loopback outside. So
# what the registry lists works in both.

x-sublet: &sublet
  image: sublet
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]

x-daemon: &daemon
  <<: *sublet
  restart: unless-stopped
  depends_on: { certs: { condition: service_completed_successfully } }
  volumes: [&certs "certs:/certs:ro", &scenario "./scenarios/three-sites.toml:/sublet.toml:ro"]

x-check: &check { interval: 5s, timeout: 5s }

services:
  certs:
    <<: *sublet
    build: .
    command: certs --out /certs --scenario /sublet.toml operator reader broker/broker-1 broker/broker-2
    volumes: ["certs:/certs", *scenario]
    network_mode: none

  registry:
    <<: *daemon
    command: serve registry --listen 0.0.0.0:7100
    environment: { SUBLET_TLS: /certs/registry }
    ports: ["127.0.0.1:7100:7100"]
    networks: { default: { aliases: [registry.localhost] } }
    healthcheck: { <<: *check, test: [CMD, /sublet, health, "127.0.0.1:7100"] }

  east:
    <<: *daemon
    command: >-
      serve site --name east --data /data/site --testbed
      --listen 0.0.0.0:7101 --advertise east.localhost:7101 --registry registry.localhost:7100
    environment: { SUBLET_TLS: /certs/site.east }
    ports: ["127.0.0.1:7101:7101"]
    networks: { default: { aliases: [east.localhost] } }
    volumes: [*certs, *scenario, "east:/data"]
    healthcheck: { <<: *check, test: [CMD, /sublet, health, "127.0.0.1:7101"] }

  north:
    <<: *daemon
    command: >-
      serve site --name north --data /data/site --testbed
      --listen 0.0.0.0:7102 --advertise north.localhost:7102 --registry registry.localhost:7100
    environment: { SUBLET_TLS: /certs/site.north }
    ports: ["127.0.0.1:7102:7102"]
    networks: { default: { aliases: [north.localhost] } }
    volumes: [*certs, *scenario, "north:/data"]
    healthcheck: { <<: *check, test: [CMD, /sublet, health, "127.0.0.1:7102"] }

  west:
    <<: *daemon
    command: >-
      serve site --name west --data /data/site --testbed
      --listen 0.0.0.0:7103 --advertise west.localhost:7103 --registry registry.localhost:7100
    environment: { SUBLET_TLS: /certs/site.west }
    ports: ["127.0.0.1:7103:7103"]
    networks: { default: { aliases: [west.localhost] } }
    volumes: [*certs, *scenario, "west:/data"]
    healthcheck: { <<: *check, test: [CMD, /sublet, health, "127.0.0.1:7103"] }

  broker-1:
    <<: *daemon
    command: serve broker --listen 0.0.0.0:7104 --advertise broker-1.localhost:7104 --registry registry.localhost:7100
    environment: { SUBLET_TLS: /certs/broker.broker-1 }
    ports: ["127.0.0.1:7104:7104"]
    networks: { default: { aliases: [broker-1.localhost] } }
    healthcheck: { <<: *check, test: [CMD, /sublet, health, "127.0.0.1:7104"] }

  broker-2:
    <<: *daemon
    command: serve broker --listen 0.0.0.0:7105 --advertise broker-2.localhost:7105 --registry registry.localhost:7100
    environment: { SUBLET_TLS: /certs/broker.broker-2 }
    ports: ["127.0.0.1:7105:7105"]
    networks: { default: { aliases: [broker-2.localhost] } }
    healthcheck: { <<: *check, test: [CMD, /sublet, health, "127.0.0.1:7105"] }

  dashboard:
    <<: *daemon
    command: serve dashboard --listen 0.0.0.0:7106 --insecure --registry registry.localhost:7100
    environment: { SUBLET_TLS: /certs/reader }
    ports: ["127.0.0.1:7106:7106"]
    healthcheck: { <<: *check, test: [CMD, /sublet, health, --dashboard, "127.0.0.1:7106"] }

  # Only when asked for: docker compose run --rm validate [FLAGS]
  validate:
    <<: *sublet
    profiles: [tools]
    entrypoint: /sublet validate --registry registry.localhost:7100 --tls /certs/operator
    volumes: [*certs, *scenario]

volumes: { certs: {}, east: {}, north: {}, west: {} }
