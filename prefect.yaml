# The coordinator's deployment, for those who keep their deployments in a repository:
#
#   prefect work-pool create fedsurv --type process
#   FEDSURV_STUDY=/path/to/study.yaml prefect deploy --all
#
# Put your study's name in both places that say gbsg2. `fedsurv register STUDY` and `fedsurv worker STUDY` create
# the same deployment from an installed package, with the study's own schedule. Sites are not listed here: each
# serves its own flow, so that this server cannot choose the code that they run.
name: fedsurv

# The code is installed where the worker runs, so there is nothing to fetch.
pull: []

deployments:
  - name: gbsg2
    entrypoint: flows.round.study_round
    parameters:
      study: "{{ $FEDSURV_STUDY }}"
    tags: [fedsurv]
    schedules:
      - cron: "0 3 * * 1"
        timezone: UTC
    work_pool:
      name: fedsurv
      work_queue_name: gbsg2
      job_variables:
        env:
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
          PYTHONSAFEPATH: "1"
