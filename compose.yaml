# Write config.yaml first, with `hermes-bridge init`. The container's user, uid 1000, must be able to read it.
services:
  bridge:
    build: .
    restart: unless-stopped
    ports:
      # Tokens travel in headers: put TLS in front before you publish this beyond loopback.
      - "127.0.0.1:8787:8787"
    environment:
      - DATABASE_URL
      - NATS_URL
    volumes:
      - type: bind
        source: ./config.yaml
        target: /app/config.yaml
        read_only: true
      - data:/data

volumes:
  data:
