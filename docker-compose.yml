# An API, a worker, PostgreSQL and an S3 store on one machine. docs/operations.md has the steps.
name: samplewise

x-samplewise: &samplewise
  # Without `image`, each service gets a tag of its own: two builds of one tag would conflict.
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 2m30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    SAMPLEWISE_DATABASE_URL: postgresql://samplewise@database/samplewise
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    SAMPLEWISE_STORE: s3://samplewise
    AWS_ENDPOINT: http://store:8333
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: samplewise
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET in .env}
  depends_on:
    database: { condition: service_healthy }
    store: { condition: service_healthy }

services:
  api:
    <<: *samplewise
    command: [serve, --host, 0.0.0.0, --no-worker]
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *samplewise
    command: [worker]
    healthcheck: { disable: true }

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: samplewise
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, samplewise]
      interval: 5s
      retries: 24

  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # The master, volume and filer servers check no credentials, so they stay on the container's loopback.
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: samplewise
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET in .env}
    volumes: ["store:/data"]
    healthcheck:
      # Healthy once the bucket exists; the first check makes it.
      test:
        - CMD-SHELL
        - echo s3.bucket.list | weed shell -master=127.0.0.1:9333 | grep -q 'samplewise.*size' || { echo s3.bucket.create -name samplewise | weed shell -master=127.0.0.1:9333; exit 1; }
      interval: 15s
      timeout: 15s
      retries: 12

volumes:
  database:
  store:
