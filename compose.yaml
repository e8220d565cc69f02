# Write config.yaml first, with `hermes-bridge init`. See docs/guides/deployment.md.
services:
  bridge:
    build: .
    # Only its owner can read config.yaml, so the bridge runs as that user.
    user: "${BRIDGE_UID:-1000}:${BRIDGE_GID:-1000}"
    restart: unless-stopped
    ports:
      # Tokens travel in headers: put TLS in front before you publish this beyond loopback.
      - "127.0.0.1:8787:8787"
    environment:
      - DATABASE_URL
      - NATS_URL
      - LANGFUSE_PUBLIC_KEY
      - LANGFUSE_SECRET_KEY
      - LANGFUSE_BASE_URL
      - LANGFUSE_HOST
    volumes:
      - type: bind
        source: ./config.yaml
        target: /app/config.yaml
        read_only: true
      - data:/data

volumes:
  data:
