# docs/deploy.md says how to start this.
name: freshet

services:
  freshet:
    image: freshet:0.1.0
    build:
      context: ../..
      dockerfile: deploy/container/Dockerfile
    restart: unless-stopped
    # Above `grace_seconds`.
    stop_grace_period: 40s
    environment:
      FRESHET_LISTEN: 0.0.0.0:8484
      FRESHET_API_TOKEN: ${FRESHET_API_TOKEN:?set it to 16 or more random characters}
    ports:
      - "127.0.0.1:8484:8484"
    volumes:
      - type: bind
        source: ${FRESHET_PROJECT:?set it to the absolute path of the project folder}
        target: /freshet
      # SQLite needs a local disk, which a shared folder may not be.
      - state:/freshet/state
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    logging:
      driver: local

volumes:
  state:
