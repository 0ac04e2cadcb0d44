# Format 3 of a saved model, as a JSON Schema. The names of its records are the format's own.
#
# This is the contract, and the classes follow it: tests/test_formats.py compares the two. A string
# that holds an array is a .npy file in base 64, and a number may be NaN or Infinity.
$schema: https://json-schema.org/draft/2020-12/schema
type: object
required: [format, fabnb, model]
properties:
  format: {const: 3}
  fabnb: {type: string, description: The version that wrote the file.}
  model: {anyOf: [{$ref: "#/$defs/whole_model"}, {$ref: "#/$defs/step_network"}]}

$defs:
  whole_model:
    description: "All that scoring needs of a study."
    type: object
    additionalProperties: false
    properties:
      provenance: {type: object, additionalProperties: true}
      intake: {$ref: "#/$defs/intake"}
      layout: {$ref: "#/$defs/axes"}
      champion: {$ref: "#/$defs/champion"}
      rules: {type: object, additionalProperties: {$ref: "#/$defs/rule"}}
      recent: {$ref: "#/$defs/recent_results"}
      domains: {type: array, items: {type: string}}
      trust: {$ref: "#/$defs/trust"}
      period: {anyOf: [{$ref: "#/$defs/trusted_period"}, {type: "null"}]}
      plan: {$ref: "#/$defs/plan_settings"}
      skipping: {type: boolean}
      priorities: {type: array, items: {type: number}}
      reasons: {$ref: "#/$defs/reasons"}
      adviser: {anyOf: [{$ref: "#/$defs/adjustable_settings"}, {type: "null"}]}

  intake:
    description: "How the study's files were read and screened."
    type: object
    additionalProperties: false
    properties:
      data: {$ref: "#/$defs/data_settings"}
      layout: {$ref: "#/$defs/axes"}
      left_out: {type: array, items: {type: string}}
      passing_numbers: {type: object, additionalProperties: {type: array,
        prefixItems: [{type: number}, {type: number}]}}
      passing_words: {type: object, additionalProperties: {type: array, items: {type: string}}}
      ranges: {type: object, additionalProperties: {type: object, additionalProperties:
        {type: array, prefixItems: [{type: number}, {type: number}]}}}
      earlier: {anyOf: [{$ref: "#/$defs/earlier_units"}, {type: "null"}]}

  data_settings:
    description: "The `data` section of params.yaml."
    type: object
    additionalProperties: false
    properties:
      files: {type: array, items: {type: string}}
      targets: {type: object, additionalProperties: {$ref: "#/$defs/target_settings"}}
      id: {type: array, items: {type: string}}
      time: {anyOf: [{type: string}, {type: "null"}]}
      lot: {anyOf: [{type: string}, {type: "null"}]}
      domain: {type: array, items: {type: string}}
      chamber: {type: array, items: {type: string}}
      context: {type: array, items: {type: string}}
      ignore: {type: array, items: {type: string}}
      keep: {type: array, items: {type: string}}
      missing: {type: array, items: {type: string}}
      valid: {type: object, additionalProperties: {type: array,
        prefixItems: [{anyOf: [{type: number}, {type: "null"}]}, {anyOf: [{type: number},
        {type: "null"}]}]}}
      derive: {type: object, additionalProperties: {$ref: "#/$defs/derive_settings"}}
      measured_at: {anyOf: [{type: string}, {type: "null"}]}
      delay_hours: {anyOf: [{type: number}, {type: "null"}]}
      site: {type: array, items: {type: string}}
      x: {anyOf: [{type: string}, {type: "null"}]}
      "y": {anyOf: [{type: string}, {type: "null"}]}
      positions: {type: object, additionalProperties: {type: array, prefixItems: [{type: number},
        {type: number}]}}
      test_site: {anyOf: [{type: string}, {type: "null"}]}
      bin: {anyOf: [{type: string}, {type: "null"}]}
      log_until: {anyOf: [{type: string}, {type: "null"}]}
      file_name: {anyOf: [{type: string}, {type: "null"}]}
      format: {$ref: "#/$defs/format_settings"}
      traces: {anyOf: [{$ref: "#/$defs/trace_settings"}, {type: "null"}]}

  format_settings:
    description: "Its `format`."
    type: object
    additionalProperties: false
    properties:
      encoding: {anyOf: [{type: string}, {type: "null"}]}
      delimiter: {anyOf: [{type: string}, {type: "null"}]}
      decimal: {anyOf: [{type: string, enum: [".", ","]}, {type: "null"}]}
      header_row: {anyOf: [{type: integer}, {type: "null"}]}
      sheet: {anyOf: [{type: string}, {type: "null"}]}
      date_order: {anyOf: [{type: string, enum: [day_first, month_first, year_first]},
        {type: "null"}]}
      time_unit: {anyOf: [{type: string, enum: [seconds, milliseconds, microseconds, nanoseconds,
        spreadsheet_days]}, {type: "null"}]}
      time_format: {anyOf: [{type: string}, {type: "null"}]}

  trace_settings:
    description: "Its `traces`."
    type: object
    additionalProperties: false
    properties:
      files: {type: array, items: {type: string}}
      time: {anyOf: [{type: string}, {type: "null"}]}
      step: {anyOf: [{type: string}, {type: "null"}]}
      segments: {type: integer}
      sensor: {anyOf: [{type: string}, {type: "null"}]}
      value: {anyOf: [{type: string}, {type: "null"}]}
      file_name: {anyOf: [{type: string}, {type: "null"}]}
      engine: {type: string, enum: [local, spark, duckdb]}
      format: {anyOf: [{$ref: "#/$defs/format_settings"}, {type: "null"}]}

  target_settings:
    description: "One of its `targets`."
    type: object
    additionalProperties: false
    properties:
      fail: {type: array, items: {type: string}}
      passing: {type: array, items: {type: string}}
      lower: {anyOf: [{type: number}, {type: "null"}]}
      upper: {anyOf: [{type: number}, {type: "null"}]}
      limits_for: {type: string, enum: [sites, mean, spread]}

  derive_settings:
    description: "One entry of its `derive`."
    type: object
    additionalProperties: false
    properties:
      source: {type: string}
      groups: {type: object, additionalProperties: {type: array, items: {type: string}}}

  plan_settings:
    description: "The `plan` section."
    type: object
    additionalProperties: false
    properties:
      budget: {anyOf: [{type: number}, {type: "null"}]}
      measure_cost: {anyOf: [{type: number}, {type: "null"}]}
      escape_cost: {anyOf: [{type: number}, {type: "null"}]}
      hold_risk: {type: number}
      skip_risk: {type: number}
      audit_share: {anyOf: [{type: number}, {type: "null"}]}
      most_skips: {anyOf: [{type: integer}, {type: "null"}]}
      stale_days: {anyOf: [{type: number}, {type: "null"}]}
      batch_hours: {type: number}
      skip_unproven: {type: boolean}

  selection_settings:
    description: "The `selection` section."
    type: object
    additionalProperties: false
    properties:
      importance: {type: number}
      correlation: {type: number}
      method: {type: string, enum: [pearson, spearman]}
      target_correlation: {type: number}
      most: {type: integer}

  conformer_settings:
    description: "The `conformer` section."
    type: object
    additionalProperties: false
    properties:
      enabled: {type: boolean}
      width: {type: integer}
      heads: {type: integer}
      dropout: {type: number}
      l2: {type: number}
      learning_rate: {type: number}
      batch_size: {type: integer}
      epochs: {type: integer}
      patience: {type: integer}
      most_seen: {anyOf: [{type: integer}, {type: "null"}]}
      seeds: {type: integer}
      kalman_head: {type: boolean}
      blocks: {type: integer}
      most_features: {anyOf: [{type: integer}, {type: "null"}]}
      warmup: {type: number}

  transformer_settings:
    description: "The `hn_transformer` section."
    type: object
    additionalProperties: false
    properties:
      enabled: {type: boolean}
      width: {type: integer}
      heads: {type: integer}
      dropout: {type: number}
      l2: {type: number}
      learning_rate: {type: number}
      batch_size: {type: integer}
      epochs: {type: integer}
      patience: {type: integer}
      most_seen: {anyOf: [{type: integer}, {type: "null"}]}
      seeds: {type: integer}
      kalman_head: {type: boolean}
      blocks: {type: integer}
      bins: {type: integer}
      top_k: {type: integer}
      pattern: {type: string, enum: [top_k, strided]}
      normalization: {type: string, enum: [hybrid, layer, batch, learned]}
      rivals: {type: array, items: {type: string, enum: [dcn, dnn, stacked_autoencoder, xlnet,
        autoencoder, transformer, sparse_transformer]}}
      cross_validation: {type: integer}
      ablation_seeds: {type: integer}

  transfer_settings:
    description: "The `transfer` section."
    type: object
    additionalProperties: false
    properties:
      arms: {type: array, items: {type: string, enum: [transfer, prior, unchanged, head_only, full,
        anchored, pooled, trees]}}
      frozen_blocks: {type: integer}
      learning_rate: {type: number}
      epochs: {type: integer}
      label_counts: {anyOf: [{type: array, items: {type: integer}}, {type: "null"}]}
      draws: {type: integer}

  axes:
    description: "What the axes of a study's values mean."
    type: object
    additionalProperties: false
    properties:
      steps: {type: array, items: {type: string}}
      features: {type: array, items: {$ref: "#/$defs/feature"}}
      context: {type: array, items: {type: string}}
      targets: {type: object, additionalProperties: {$ref: "#/$defs/target_settings"}}
      dated: {type: boolean}
      schemas: {type: object, additionalProperties: {$ref: "#/$defs/file_schema"}}
      maps: {type: object, additionalProperties: {$ref: "#/$defs/site_map"}}
      all_watched_decide: {type: boolean}

  feature:
    description: "A table's column, or one statistic of a traced sensor."
    type: object
    additionalProperties: false
    properties:
      sensor: {type: string}
      statistic: {type: string}

  file_schema:
    description: "How one kind of export is written."
    type: object
    additionalProperties: false
    properties:
      options: {$ref: "#/$defs/format_settings"}
      options_win: {type: boolean}
      numbers: {type: object, additionalProperties: {type: string}}
      texts: {type: array, items: {type: string}}
      sites: {type: object, additionalProperties: {type: string}}
      encoding: {anyOf: [{type: string}, {type: "null"}]}
      decimal: {anyOf: [{type: string}, {type: "null"}]}
      date_order: {anyOf: [{type: string, enum: [day_first, month_first, year_first]},
        {type: "null"}]}
      clock: {anyOf: [{type: string, enum: [dates, seconds, elapsed]}, {type: "null"}]}
      none_is_a_category: {type: boolean}
      cells_as_shown: {type: boolean}

  site_map:
    description: "The targets that a measurement's sites give, and its spatial patterns."
    type: object
    additionalProperties: false
    properties:
      target: {type: string}
      statistic_targets: {type: object, propertyNames: {type: string, enum: [spread, lowest,
        highest]}, additionalProperties: {type: string}}
      amounts: {type: array, items: {type: string}}
      lower: {anyOf: [{type: number}, {type: "null"}]}
      upper: {anyOf: [{type: number}, {type: "null"}]}
      whole: {anyOf: [{type: number}, {type: "null"}]}
      places: {type: array, items: {type: array, prefixItems: [{type: string}, {type: number},
        {type: number}]}}
      typical: {type: array, items: {type: number}}
      patterns: {type: array, items: {type: array, items: {type: number}}}

  earlier_units:
    description: "The inputs from the units that ran before, and the newest such units."
    type: object
    additionalProperties: false
    properties:
      columns: {type: object, additionalProperties: {type: integer}}
      windows: {type: integer}
      limits: {type: string}
      places: {type: string}
      readings: {type: string}
      usual_pause: {type: number}
      numbers: {type: string}
      numbering: {type: string, enum: [units, lots, none]}
      rhythms: {type: object, additionalProperties: {$ref: "#/$defs/rhythm"}}

  rhythm:
    description: "How the units of one domain and chamber followed each other in the export."
    type: object
    additionalProperties: false
    properties:
      pace: {type: number}
      quick_pace: {type: number}
      lot_size: {type: number}
      pace_in_lots: {type: number}
      may_be_a_sample: {type: boolean}
      by_lot: {type: boolean}
      changeover: {type: number}
      room: {type: number}

  champion:
    description: "The members by name, and each target's shares and calibrations of them."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      members: {type: object, additionalProperties: {oneOf: [{$ref: "#/$defs/constant"},
        {$ref: "#/$defs/linear"}, {$ref: "#/$defs/adaptive"}, {$ref: "#/$defs/forest"},
        {$ref: "#/$defs/boosted_trees"}, {$ref: "#/$defs/tracker"}, {$ref: "#/$defs/normal"},
        {$ref: "#/$defs/feature_network"}, {$ref: "#/$defs/step_network"},
        {$ref: "#/$defs/transferred"}, {$ref: "#/$defs/users_estimator"}]}}
      shares: {type: object, additionalProperties: {type: object, additionalProperties:
        {type: number}}}
      calibrations: {type: object, additionalProperties: {type: object, additionalProperties:
        {$ref: "#/$defs/platt_scaling"}}}
      limits: {type: object, additionalProperties: {type: array, prefixItems: [{type: number},
        {type: number}]}}

  platt_scaling:
    description: "A line in the log odds."
    type: object
    additionalProperties: false
    properties:
      slope: {type: number}
      intercept: {type: number}

  columns:
    description: "The columns that a model reads, and their ranges."
    type: object
    additionalProperties: false
    properties:
      sensors: {type: array, items: {type: integer}}
      sensor_names: {type: array, items: {type: string}}
      categories: {type: array, items: {type: array, prefixItems: [{type: string}, {type: string}]}}
      derived: {type: array, items: {anyOf: [{$ref: "#/$defs/feedback_input"},
        {$ref: "#/$defs/earlier_input"}]}}
      ranges: {type: string}

  outcome:
    description: "A target as models learn it."
    type: object
    additionalProperties: false
    properties:
      target: {type: string}
      binary: {type: boolean}
      mean: {type: number}
      domain_means: {type: object, additionalProperties: {type: number}}
      tracking: {type: number}
      scale: {type: number}

  feedback_input:
    description: "An input from earlier results."
    type: object
    additionalProperties: false
    properties:
      target: {type: string}
      signal: {type: string, enum: [moving_average, latest, long_average, hours_since,
        latest_change, tool_wide_surprise]}

  earlier_input:
    description: "An input from earlier units."
    type: object
    additionalProperties: false
    properties:
      kind: {type: string, enum: [sensor, category, feedback, idle_time, place_in_lot, departure,
        earlier_level]}
      lag: {type: array, prefixItems: [{type: integer}, {type: integer}]}
      sensor: {type: string}

  constant:
    description: "A member: each domain's mean, or the moving average."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      kind: {type: string, const: constant}
      moving: {type: boolean}
      outcomes: {type: array, items: {$ref: "#/$defs/outcome"}}
      rates: {type: array, items: {type: number}}

  linear:
    description: "A member: a linear model."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      encoding: {$ref: "#/$defs/columns"}
      outcomes: {type: array, items: {$ref: "#/$defs/outcome"}}
      kind: {type: string, const: linear}
      sparse: {type: boolean}
      weights: {type: string}

  adaptive:
    description: "A member: a linear model that follows each result."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      encoding: {$ref: "#/$defs/columns"}
      outcomes: {type: array, items: {$ref: "#/$defs/outcome"}}
      kind: {type: string, const: adaptive}
      source: {anyOf: [{$ref: "#/$defs/linear"}, {type: "null"}]}
      start: {anyOf: [{$ref: "#/$defs/linear"}, {type: "null"}]}
      follower: {anyOf: [{$ref: "#/$defs/follower"}, {type: "null"}]}

  forest:
    description: "A member: a random forest or extra trees for each target."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      encoding: {$ref: "#/$defs/columns"}
      outcomes: {type: array, items: {$ref: "#/$defs/outcome"}}
      kind: {type: string, const: forest}
      extra: {type: boolean}
      feedback: {type: boolean}
      forests: {type: array, items: {$ref: "#/$defs/forest_nodes"}}

  forest_nodes:
    description: "Every node of every tree of a forest."
    type: object
    additionalProperties: false
    properties:
      roots: {type: string}
      feature: {type: string}
      number: {type: string}
      children: {type: string}

  boosted_trees:
    description: "A member: LightGBM's own text for each target."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      encoding: {$ref: "#/$defs/columns"}
      outcomes: {type: array, items: {$ref: "#/$defs/outcome"}}
      kind: {type: string, const: trees}
      style: {type: string, enum: [stump, boosted]}
      boosters: {type: array, items: {type: string}}

  tracker:
    description: "A member: a Gaussian process for each target."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      kind: {type: string, const: tracker}
      tracks: {type: array, items: {anyOf: [{$ref: "#/$defs/track"}, {type: "null"}]}}

  track:
    description: "One target's process, with the results that it remembers."
    type: object
    additionalProperties: false
    properties:
      outcome: {$ref: "#/$defs/outcome"}
      encoding: {$ref: "#/$defs/columns"}
      kernel: {$ref: "#/$defs/kernel"}
      points: {$ref: "#/$defs/points"}
      labels: {type: string}
      arrived: {type: string}

  kernel:
    description: "Its covariance."
    type: object
    additionalProperties: false
    properties:
      amplitudes: {type: string}
      memories: {type: string}
      relevance: {type: string}
      rough: {type: boolean}

  points:
    description: "Where those results lie."
    type: object
    additionalProperties: false
    properties:
      hours: {type: string}
      domain: {type: string}
      stream: {type: string}
      inputs: {type: string}

  normal:
    description: "A member: the distance from normal units."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      kind: {type: string, const: normal}
      false_alarms: {type: number}
      follows: {type: boolean}
      levels: {type: object, additionalProperties: {$ref: "#/$defs/level"}}
      charts: {type: array, items: {$ref: "#/$defs/control_chart"}}
      domains: {type: object, additionalProperties: {type: integer}}

  level:
    description: "A domain's usual readings over time."
    type: object
    additionalProperties: false
    properties:
      times: {type: string}
      path: {type: string}

  control_chart:
    description: "A principal component model with its limits."
    type: object
    additionalProperties: false
    properties:
      spread: {type: string}
      axes: {type: string}
      variances: {type: string}
      limits: {type: string}

  feature_network:
    description: "A member: a network with a token for each column."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      encoding: {$ref: "#/$defs/columns"}
      outcomes: {type: array, items: {$ref: "#/$defs/outcome"}}
      options: {$ref: "#/$defs/transformer_settings"}
      built: {anyOf: [{$ref: "#/$defs/network_shape"}, {type: "null"}]}
      weights: {type: object, additionalProperties: {type: string}}
      other_seeds: {type: array, items: {type: object, additionalProperties: {type: string}}}
      graph: {anyOf: [{$ref: "#/$defs/network_graph"}, {type: "null"}]}
      shifts: {type: array, items: {type: number}}
      follower: {anyOf: [{$ref: "#/$defs/follower"}, {type: "null"}]}
      kind: {type: string, const: feature_network}
      architecture: {type: string}
      selection: {$ref: "#/$defs/selection_settings"}
      edges: {type: string}
      literal: {type: boolean}

  step_network:
    description: "A member: a ConFormer. It may also be saved alone, as a source model."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      encoding: {$ref: "#/$defs/columns"}
      outcomes: {type: array, items: {$ref: "#/$defs/outcome"}}
      options: {$ref: "#/$defs/conformer_settings"}
      built: {anyOf: [{$ref: "#/$defs/network_shape"}, {type: "null"}]}
      weights: {type: object, additionalProperties: {type: string}}
      other_seeds: {type: array, items: {type: object, additionalProperties: {type: string}}}
      graph: {anyOf: [{$ref: "#/$defs/network_graph"}, {type: "null"}]}
      shifts: {type: array, items: {type: number}}
      follower: {anyOf: [{$ref: "#/$defs/follower"}, {type: "null"}]}
      kind: {type: string, const: step_network}
      steps: {type: array, items: {type: string}}
      seen: {type: array, items: {type: string}}
      features: {type: array, items: {type: string}}

  network_shape:
    description: "A network's architecture and sizes."
    type: object
    additionalProperties: false
    properties:
      architecture: {type: string, enum: [conformer, hn_transformer, sparse_transformer,
        transformer, dcn, dnn, autoencoder, stacked_autoencoder, xlnet]}
      tokens: {type: integer}
      features: {type: integer}
      binary: {type: array, items: {type: boolean}}
      width: {type: integer}
      heads: {type: integer}
      blocks: {type: integer}
      dropout: {type: number}
      l2: {type: number}
      top_k: {type: integer}
      normalization: {type: string, enum: [hybrid, layer, batch, learned]}
      ordered: {type: boolean}
      adapter: {type: boolean}

  network_graph:
    description: "A network's forward pass in ONNX, compressed with zlib."
    type: object
    additionalProperties: false
    properties:
      spec: {$ref: "#/$defs/network_shape"}
      onnx: {type: string}
      inputs: {type: array, items: {type: string}}
      parameters: {type: array, items: {type: string}}
      statistics: {type: array, items: {type: string}}

  follower:
    description: "The Kalman heads of a model."
    type: object
    additionalProperties: false
    properties:
      encoding: {$ref: "#/$defs/columns"}
      streams: {type: array, items: {type: string}}
      hidden: {type: string}
      until: {type: number}
      heads: {type: array, items: {$ref: "#/$defs/kalman_head"}}

  kalman_head:
    description: "One target's filter."
    type: object
    additionalProperties: false
    properties:
      binary: {type: boolean}
      weights: {type: string}
      covariance: {type: string}
      steps: {type: string}

  transferred:
    description: "A member: a model for each target domain."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      kind: {type: string, const: transferred}
      arm: {anyOf: [{type: string, enum: [transfer, prior, unchanged, head_only, full, anchored,
        pooled, trees]}, {type: string, enum: [scratch, linear, mean]}]}
      conformer: {$ref: "#/$defs/conformer_settings"}
      options: {$ref: "#/$defs/transfer_settings"}
      sources: {type: object, additionalProperties: {type: string}}
      brought: {anyOf: [{$ref: "#/$defs/step_network"}, {type: "null"}]}
      members: {type: object, additionalProperties: {oneOf: [{$ref: "#/$defs/step_network"},
        {$ref: "#/$defs/boosted_trees"}, {$ref: "#/$defs/adaptive"}, {$ref: "#/$defs/constant"}]}}

  users_estimator:
    description: "A member: a scikit-learn estimator for each target."
    type: object
    additionalProperties: false
    properties:
      seed: {type: integer}
      encoding: {$ref: "#/$defs/columns"}
      outcomes: {type: array, items: {$ref: "#/$defs/outcome"}}
      kind: {type: string, const: scikit_learn}
      recipe: {$ref: "#/$defs/skops_file"}
      predictors: {type: array, items: {anyOf: [{oneOf: [{$ref: "#/$defs/estimator_graph"},
        {$ref: "#/$defs/archived_estimator"}]}, {type: "null"}]}}

  estimator_graph:
    description: "A fitted estimator in ONNX, compressed with zlib."
    type: object
    additionalProperties: false
    properties:
      kind: {type: string, const: graph}
      answer: {type: string, enum: [value, chance, margin]}
      graph: {type: string}
      precision: {type: string, enum: ["float32", "float64"]}
      column: {type: integer}

  archived_estimator:
    description: "A fitted estimator that has no converter."
    type: object
    additionalProperties: false
    properties:
      kind: {type: string, const: archived}
      archive: {$ref: "#/$defs/skops_file"}
      binary: {type: boolean}
      check_inputs: {type: string}
      check_answers: {type: string}

  skops_file:
    description: "Python objects, and the scikit-learn that wrote them."
    type: object
    additionalProperties: false
    properties:
      content: {type: string}
      scikit_learn: {type: string}

  rule:
    description: "How one target's predictions become risks."
    type: object
    additionalProperties: false
    properties:
      domains: {type: array, items: {type: string}}
      usable: {type: boolean}
      uncertainty: {anyOf: [{$ref: "#/$defs/errors"}, {type: "null"}]}
      correction: {anyOf: [{$ref: "#/$defs/recalibration"}, {type: "null"}]}
      advise_above: {anyOf: [{type: number}, {type: "null"}]}

  errors:
    description: "A measurement's errors, from which its intervals come."
    type: object
    additionalProperties: false
    properties:
      target: {type: string}
      coverage: {type: number}
      spread: {type: number}
      domain_spreads: {type: object, additionalProperties: {type: number}}
      stream_spreads: {type: object, additionalProperties: {type: number}}
      ageing: {type: number}
      usual_age: {type: number}
      errors: {type: string}
      past: {type: string}
      past_streams: {anyOf: [{type: string}, {type: "null"}]}

  recalibration:
    description: "How a bias in service is removed."
    type: object
    additionalProperties: false
    properties:
      binary: {type: boolean}
      spreads: {type: object, additionalProperties: {type: number}}
      wander: {type: array, items: {type: number}}
      drops_outdated: {type: boolean}
      follows: {type: number}

  recent_results:
    description: "The newest results of training."
    type: object
    additionalProperties: false
    properties:
      unit: {type: string}
      lot: {type: string}
      domain: {type: string}
      chamber: {type: string}
      time: {type: string}
      arrival: {type: string}
      actual: {type: string}
      raw: {type: string}
      levels: {type: object, additionalProperties: {type: string}}

  trust:
    description: "What the training units were like."
    type: object
    additionalProperties: false
    properties:
      domains: {type: object, additionalProperties: {$ref: "#/$defs/usual_readings"}}
      categories: {type: object, additionalProperties: {type: array, items: {type: string}}}
      chambers: {type: array, items: {type: string}}
      relied_on: {type: array, items: {type: string}}

  usual_readings:
    description: "One domain's readings."
    type: object
    additionalProperties: false
    properties:
      present: {type: string}
      varying: {type: string}
      low: {type: string}
      high: {type: string}
      recurring: {type: string}
      centre: {type: string}
      spread: {type: string}
      distance: {type: number}
      reach: {type: number}

  trusted_period:
    description: "When the model may be trusted, in seconds."
    type: object
    additionalProperties: false
    properties:
      start: {type: number}
      trained_until: {type: number}
      lifetime: {type: number}
      stale_after: {type: number}
      assumed_result_time: {type: number}
      stops: {anyOf: [{$ref: "#/$defs/chamber_rhythms"}, {type: "null"}]}

  chamber_rhythms:
    description: "What counts as a stop in each chamber, and when it last ran, in seconds."
    type: object
    additionalProperties: false
    properties:
      longest_pauses: {type: object, additionalProperties: {type: number}}
      last_times: {type: object, additionalProperties: {type: number}}
      has_feedback: {type: boolean}

  reasons:
    description: "Small trees that imitate the champion."
    type: object
    additionalProperties: false
    properties:
      encoding: {$ref: "#/$defs/columns"}
      boosters: {type: object, additionalProperties: {type: string}}
      usual: {type: string}
      fidelity: {type: object, additionalProperties: {type: number}}

  adjustable_settings:
    description: "The settings on which advice is given."
    type: object
    additionalProperties: false
    properties:
      columns: {type: object, additionalProperties: {type: integer}}
      levels: {type: string}
      spreads: {type: string}
