"""The stages of a round as Prefect tasks, and the coordinator's way to the sites through the store.

A site's own stage is a task named like "north · train locally". A fit that needs all sites is one task, and a
site in trouble during it gets a task beside it. Such a task is `Offline` while the site shows no sign of
life, `AwaitingSteward` while a release is held, `NotApproved` once that has outlasted the deadline, and
`Stopped` if the round failed elsewhere or was cancelled. Only the coordinator's clock judges time. If a site
runs twice, only the copy that answered last time answers.
"""
