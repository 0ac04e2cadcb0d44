# The public data sets: where they come from, and their studies in ordinary options.
secom:
  url: https://archive.ics.uci.edu/static/public/179/secom.zip
  archives: secom
  members: secom(_labels)?\.data
  digest: 900d28fbb606bd74d14566f691af0be341559c8c31bcd31a45312579bef360ef
  studies:
    secom:
      about:
        title: SECOM line yield
        note: >-
          Sensors and test results from a semiconductor line. McCann and Johnston (2008), UCI
          Machine Learning Repository, doi:10.24432/C54305, CC BY 4.0.
      # The donors do not say when results arrived, so none is used as history.
      data:
        files: data/secom/secom.csv
        targets: {result: {fail: fail}}
        id: unit
        time: time
      split: {test_start: "2008-09-20 06:00"}
      hn_transformer: {learning_rate: null}
      conformer: {learning_rate: null}

cmp:
  url: https://github.com/akangel0307/PHM-Data-Challenge/archive/00d443e3f57379e3ad3d12c15a0738282b8210e5.zip
  archives: cmp|phm
  members: CMP-(training|test|validation)-\d{3}\.csv|CMP-training-removalrate\.csv|orig_CMP-(test|validation)-removalrate\.csv
  digest: 0f50707e89d85d909fdb88adbbb5e7f4cab54c6cae8d6b64b4a32f96e8dfa6ce
  studies:
    cmp:
      about:
        title: CMP removal rate
        note: &note >-
          Wafer polishing runs from the PHM Society 2016 Data Challenge (Propes and Rosca). No
          licence is stated, so do not pass the files on. Four rates above 4000 are set aside.
      data: &data
        files: data/cmp/*removalrate.csv
        targets: {AVG_REMOVAL_RATE: {}}
        id: [WAFER_ID, STAGE]
        time: TIMESTAMP
        domain: [TOOL_SET, STAGE]
        ignore: [MACHINE_ID, MACHINE_DATA]
        derive:
          TOOL_SET:
            source: CHAMBER
            groups: {1-3: [1, 2, 3], 4-6: [4, 5, 6]}
          POSITION:
            source: CHAMBER
            groups: {first chamber: [1, 4], second chamber: [2, 5], third chamber: [3, 6]}
        delay_hours: 0
        traces: {files: data/cmp/*/CMP-*.csv, step: POSITION}
      split: &split {test_start: 485126347.4}
      hn_transformer: {learning_rate: null}
      conformer: {learning_rate: null}
    cmp_transfer:
      about:
        title: CMP removal rate, stage to stage and tool to tool
        note: *note
      data: *data
      split: *split
      hn_transformer: {enabled: false, learning_rate: null}
      conformer: {learning_rate: null}
      domains:
        sources: {4-6/B: 4-6/A, 1-3/A: 4-6/A}
      transfer:
        learning_rate: null
        arms: [transfer, anchored, unchanged]
        label_counts: [16, 32, 64, 128]

bosch_etch:
  url: >-
    Si_Oxide_etch_89_points.csv from https://doi.org/10.5281/zenodo.17122442 and the replay folder
    of https://github.com/dw7566/plasma-etch-virtual-metrology
  archives: bosch|plasma-etch|17122442
  members: Si_Oxide_etch_89_points\.csv|w_L\d\d_W\d\d\.bin|traces\.parquet
  digest: d69b16edfb0d64e9d4256af0beea3de8491fbb3af06aaf4b0c4e30494b543282
  studies:
    bosch_etch:
      about:
        title: Bosch etch depth maps
        note: >-
          Silicon etch depth at 89 sites of each wafer. Sayyed et al. (2025),
          doi:10.5281/zenodo.17122442, CC BY 4.0. The traces have five of the tool's 31 signals,
          which a third party chose with the depths in view, so scores are optimistic. Days and the
          order of wafers are real, and times of day are made up. Steps are read from the plasma
          power and the SF6 flow.
        units: {si_etch: µm, X: µm, Y: µm}
      data:
        files: data/bosch_etch/sites.csv
        targets: {si_etch: {}}
        id: [lot_number, wafer_number]
        lot: lot_number
        time: time
        x: X
        y: Y
        traces: {files: data/bosch_etch/traces.parquet, time: second, step: step}
      hn_transformer: {learning_rate: null}
      conformer: {learning_rate: null}
