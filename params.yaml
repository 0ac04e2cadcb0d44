# Edit, then run `dvc repro`: only what a change affects runs again.
# Every key and its default is in the book's parameter reference.
seed: 0
backend: tensorflow  # Or jax.
profile: quick  # Or paper: the papers' sizes and every comparison.

run:  # The studies to build.
- prober_room
- prober_hot
- cross_factory
- cross_recipe

studies:
  prober_room:
    about:
      title: Probe mark damage, room temperature
      note: Prober logs with needle wear, an overdrive window, cleaning cycles and thermal drift.
      units:
        Probing Overdrive: µm
        Needle Tip Ave: µm
    simulator:
      scenario: prober_room
    data:
      files: results/prober_room/simulate/probe*.csv  # The log, and the inspected dies.
      x: Die X
      y: Die Y
      test_site: Test Site
      id: Record
      time: Time
      lot: Lot
      targets:
        Damage:
          fail: Damaged
    split:
      test_share: 0.58  # About 2,000 records.
    hn_transformer:
      learning_rate: null  # Takes the profile's: 0.003 when quick.
      rivals:
      - dcn
      - dnn
      - stacked_autoencoder
      - xlnet
      - autoencoder
      - transformer
      - sparse_transformer
    conformer:
      enabled: false
    plan:
      budget: 0.2  # The share of units that can be measured.
    advice:
      adjustable:  # Settings that an engineer can turn, with their low and high limits.
        Probing Overdrive:
        - 45
        - 85
        Cleaning Overdrive:
        - 30
        - 70

  prober_hot:
    about:
      title: Probe mark damage, high temperature
      note: Prober logs with needle wear, an overdrive window, cleaning cycles and thermal drift.
      units:
        Probing Overdrive: µm
        Needle Tip Ave: µm
    simulator:
      scenario: prober_hot
    data:
      files: results/prober_hot/simulate/probe*.csv  # The log, and the inspected dies.
      x: Die X
      y: Die Y
      test_site: Test Site
      id: Record
      time: Time
      lot: Lot
      targets:
        Damage:
          fail: Damaged
    split:
      test_share: 0.613  # About 2,000 records.
    hn_transformer:
      learning_rate: null
    conformer:
      enabled: false
    plan:
      budget: 0.2
    advice:
      adjustable:
        Probing Overdrive:
        - 45
        - 85
        Cleaning Overdrive:
        - 30
        - 70

  cross_factory:
    about:
      title: Deposition, factory to factory
      note: Five recipe groups, moved from an established factory to a new one.
      units:
        Gas Flow: sccm
        Heater Temp: °C
        Pressure: Torr
        Reflected Power: W
    simulator:
      scenario: cross_factory
    data:
      files: results/cross_factory/simulate/metrology.csv
      id: Wafer
      time: Start Time
      lot: Lot
      domain:
      - Factory
      - Recipe
      chamber: Chamber
      measured_at: Measured At  # Lets models use the results that had arrived by then.
      targets:
        Result:
          fail: Fail
      traces:
        files: results/cross_factory/simulate/traces_*.csv
        time: Sample Time
        step: Step
    split:
      test_share: 0.42
      folds: 1  # The target lines start too late for earlier folds.
    hn_transformer:
      enabled: false
    conformer:
      learning_rate: null
    domains:
      sources:  # Each target domain, with the domain that it learns from.
        F2/G1: F1/G1
        F2/G2: F1/G2
        F2/G3: F1/G3
        F2/G4: F1/G4
        F2/G5: F1/G5
    transfer:
      learning_rate: null
    plan:
      budget: 0.2

  cross_recipe:
    about:
      title: Deposition, recipe to recipe
      note: Five new recipe groups beside an established one. Each logs its own set of sensors.
      units:
        Gas Flow: sccm
        Heater Temp: °C
        Pressure: Torr
        Reflected Power: W
    simulator:
      scenario: cross_recipe
    data:
      files: results/cross_recipe/simulate/metrology.csv
      id: Wafer
      time: Start Time
      lot: Lot
      domain: Recipe
      ignore: Factory
      chamber: Chamber
      measured_at: Measured At
      targets:
        Result:
          fail: Fail
      traces:
        files: results/cross_recipe/simulate/traces_*.csv
        time: Sample Time
        step: Step
    split:
      test_share: 0.42
      folds: 1  # The target lines start too late for earlier folds.
    hn_transformer:
      enabled: false
    conformer:
      learning_rate: null
    domains:
      sources:
        G1: G6
        G2: G6
        G3: G6
        G4: G6
        G5: G6
    transfer:
      learning_rate: null
    plan:
      budget: 0.2
