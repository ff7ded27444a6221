# The coordinator's deployment. `fedsurv up`, `worker` and `register` apply this file, with
# FEDSURV_STUDY as the path of the study file and FEDSURV_STUDY_NAME as its name.
#
# It lists no schedule, since those belong to the study file and to whoever adds one in the UI.
# It lists no site, since sites know only the store.
name: fedsurv

# The code is installed where the worker runs, so there is nothing to fetch.
pull: []

deployments:
  - name: "{{ $FEDSURV_STUDY_NAME }}"
    entrypoint: flows.round.study_round
    parameters:
      study: "{{ $FEDSURV_STUDY }}"
    tags: [fedsurv]
    # Two rounds never overlap, and rounds that were missed give one round, not a pile.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: fedsurv
      # Only the study's own worker has its files and credentials.
      work_queue_name: "{{ $FEDSURV_STUDY_NAME }}"
      job_variables:
        # Optional. Prefect's default first prepares a workspace, in two more processes.
        command: "{{ $FEDSURV_FLOW_COMMAND }}"
        env:
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
          # A run logs to the server. Writing to a worker that has been killed would end it too.
          PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL: CRITICAL
          PYTHONSAFEPATH: "1"
