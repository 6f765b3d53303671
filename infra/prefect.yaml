# The flows as deployments in a process pool. docs/experiments.md says how to use it.
# A worker needs saliency-flows installed, and fetches no code.
name: saliency-flows

definitions:
  pool: &pool
    name: saliency

pull: []

deployments:
  - name: experiment
    entrypoint: saliency_flows.experiment.experiment
    work_pool: *pool
    # For a nightly run, add:
    # parameters: { file: /data/nightly.toml, on_model_change: keep }
    # schedules: [{ cron: "0 2 * * *", timezone: Europe/Paris }]
    # concurrency_limit: { limit: 1, collision_strategy: CANCEL_NEW }
  - name: predict
    entrypoint: saliency_flows.predict.predict
    work_pool: *pool
  - name: extract
    entrypoint: saliency_flows.extract.extract
    work_pool: *pool
  - name: train
    entrypoint: saliency_flows.train.train
    work_pool: *pool
  - name: test
    entrypoint: saliency_flows.test.test
    work_pool: *pool
  - name: evaluate
    entrypoint: saliency_flows.evaluate.evaluate
    work_pool: *pool
