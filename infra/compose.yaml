# A Prefect server and a Dask cluster on one machine. docs/cluster.md says how to use it.
name: saliency-flows

x-cpu-image: &cpu-image
  image: saliency-flows:cpu
  build: { context: .., dockerfile: infra/Dockerfile, target: cpu }
  init: true
  restart: unless-stopped

x-worker: &worker
  # Outputs belong to you, and a path means the same to the workers as to the command.
  user: ${OWNER:?set OWNER to your uid:gid}
  volumes:
    - type: bind
      source: ${DATA:?set DATA to the absolute path of a folder for photos and outputs}
      target: ${DATA:?}
    - cache:/cache
  environment:
    USER: saliency
    OPENCV_FOR_THREADS_NUM: "1"
    DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON__MALLOC_TRIM_THRESHOLD_: "134217728"
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED: "False"
    # Passed on only where they are set.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
    FSSPEC_S3:
    SALIENCY_WEIGHTS:
  depends_on: [scheduler]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, in letters and digits}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --username, prefect]
      interval: 5s

  prefect:
    <<: *cpu-image
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?}@postgres/prefect
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_UI_STATIC_DIRECTORY: /cache/prefect-ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }

  scheduler:
    <<: *cpu-image
    command: >-
      dask scheduler --host ${SCHEDULER_HOST:-scheduler} --port ${SCHEDULER_PORT:-8786}
      --no-dashboard --dashboard-address 127.0.0.1:0
    environment:
      DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH: "2"
    ports: ["127.0.0.1:${SCHEDULER_PORT:-8786}:${SCHEDULER_PORT:-8786}"]

  cpu-worker:
    <<: [*cpu-image, *worker]
    command: >-
      dask worker tcp://${SCHEDULER_HOST:-scheduler}:${SCHEDULER_PORT:-8786}
      --nworkers ${CPU_WORKERS:-2} --nthreads 1 --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:0

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: saliency-flows:cuda
    build: { context: .., dockerfile: infra/Dockerfile, target: cuda }
    init: true
    restart: unless-stopped
    command: >-
      dask worker tcp://${SCHEDULER_HOST:-scheduler}:${SCHEDULER_PORT:-8786}
      --nworkers 1 --nthreads 1 --memory-limit 0 --resources GPU=1
      --no-dashboard --dashboard-address 127.0.0.1:0
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  cache:
  postgres:
