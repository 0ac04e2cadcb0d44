# One stage per notebook, for each study under `run` in params.yaml.
stages:
  # Checks params.yaml and hashes the exports. It writes one settings file per stage and study,
  # which changes only when something that the stage uses does. Nothing else runs unless one does.
  configure:
    cmd: python -m fabnb configure
    always_changed: true
    params:
      - params.yaml:
    outs:
      - results/settings

  simulate:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage simulate ${item}
      deps:
        - notebooks/simulate.ipynb
        - results/settings/${item}/simulate.json
      outs:
        - results/${item}/simulate

  prepare:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage prepare ${item}
      deps:
        - notebooks/prepare.ipynb
        - results/settings/${item}/prepare.json
        - results/${item}/simulate
      outs:
        - results/${item}/prepare

  select:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage select ${item}
      deps:
        - notebooks/select.ipynb
        - results/settings/${item}/select.json
        - results/${item}/prepare/study
      outs:
        - results/${item}/select

  baselines:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage baselines ${item}
      deps:
        - notebooks/baselines.ipynb
        - results/settings/${item}/baselines.json
        - results/${item}/prepare/study
      outs:
        - results/${item}/baselines

  hn_transformer:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage hn_transformer ${item}
      deps:
        - notebooks/hn_transformer.ipynb
        - results/settings/${item}/hn_transformer.json
        - results/${item}/simulate
        - results/${item}/prepare/study
        - results/${item}/select
      outs:
        - results/${item}/hn_transformer

  pretrain:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage pretrain ${item}
      deps:
        - notebooks/pretrain.ipynb
        - results/settings/${item}/pretrain.json
        - results/${item}/prepare/study
      outs:
        - results/${item}/pretrain

  transfer:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage transfer ${item}
      deps:
        - notebooks/transfer.ipynb
        - results/settings/${item}/transfer.json
        - results/${item}/prepare/study
        - results/${item}/pretrain
      outs:
        - results/${item}/transfer

  evaluate:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage evaluate ${item}
      deps:
        - notebooks/evaluate.ipynb
        - results/settings/${item}/evaluate.json
        - results/${item}/simulate
        - results/${item}/prepare/study
        - results/${item}/baselines
        - results/${item}/hn_transformer
        - results/${item}/pretrain
        - results/${item}/transfer
      outs:
        - results/${item}/evaluate
        - results/${item}/predictions.parquet
        - results/${item}/model:
            persist: true  # The last good model outlives a failed run.
      metrics:
        - results/${item}/metrics.json:
            cache: false

  maps:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage maps ${item}
      deps:
        - notebooks/maps.ipynb
        - results/settings/${item}/maps.json
        - results/${item}/prepare/study
        - results/${item}/evaluate
      outs:
        - results/${item}/maps

  explain:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage explain ${item}
      deps:
        - notebooks/explain.ipynb
        - results/settings/${item}/explain.json
        - results/${item}/prepare/study
        - results/${item}/hn_transformer
        - results/${item}/pretrain
        - results/${item}/evaluate
      outs:
        - results/${item}/explain
        - results/${item}/causes.csv
      metrics:
        - results/${item}/findings.json:
            cache: false

  monitor:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage monitor ${item}
      deps:
        - notebooks/monitor.ipynb
        - results/settings/${item}/monitor.json
        - results/${item}/prepare/study
        - results/${item}/evaluate
      outs:
        - results/${item}/monitor

  service:
    foreach: ${run}
    do:
      cmd: python -m fabnb stage service ${item}
      deps:
        - notebooks/service.ipynb
        - results/settings/${item}/service.json
        - results/${item}/model
        - results/${item}/evaluate
      outs:
        - results/${item}/service

  book:
    cmd: python -m fabnb book
    deps:
      - book/_config.yml
      - book/_static
      - book/pages
      - book/templates
      - params.yaml
      - results
    outs:
      - book/_build/html:
          cache: false
