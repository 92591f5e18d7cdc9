# Every run is `quick` with its set's settings, then its study's. No search sees the scored split.
sets:
  bccd: {data.val_split: test}
  cards: {data.val_split: test}
  aquarium: {}
  voc07_small: {}
  hituav: {data.ignore_classes: [DontCare]}
  facades: {}
  raccoon: {data.path: raccoon/data, data.images: raccoon/images, data.val_split: test}

studies:
  small:
    settings: &small {data.train_size: 64, data.image_size: 256, eval.times: 1}
  whole:
    settings: {eval.times: 1}
  # More labels for `baseline`.
  small-96: {settings: {<<: *small, data.train_size: 96}}
  small-128: {settings: {<<: *small, data.train_size: 128}}
  small-256: {settings: {<<: *small, data.train_size: 256}}
  # The policy of `small` in other detectors.
  faster_rcnn: {searched_in: small, settings: {<<: *small, model.arch: faster_rcnn}}
  retinanet: {searched_in: small, settings: {<<: *small, model.arch: retinanet}}
  yolo11n: {searched_in: small, settings: *small, trainer: "ultralytics:yolo11n.yaml"}
  # The recipe as it is and shortened, scored as version 0.1.0 was.
  quick:
    sets: &as-before {bccd: {data.val_split: val}, hituav: {data.ignore_classes: []}}
  quick-500: {sets: *as-before, settings: {train.max_steps: 500}}
  quick-1000: {sets: *as-before, settings: {train.max_steps: 1000}}
  masks: {settings: {model.arch: mask_rcnn}}

runs:
  - {study: quick, policies: [paste], seeds: [10], data: [voc07_small, cards, facades, bccd]}
  - {study: small, policies: [search], seeds: [0]}
  - {study: whole, policies: [search], seeds: [0], data: [aquarium]}
  - {study: small, policies: [baseline, searched], seeds: [10, 11, 12, 13, 14]}
  - {study: small, policies: [paste, ultralytics, v0], seeds: [10, 11]}
  - {study: whole, policies: [baseline, searched, paste], seeds: [10, 11, 12], data: [aquarium]}
  - {study: whole, policies: [ultralytics, v0], seeds: [10, 11], data: [aquarium]}
  - {study: quick, policies: [paste], seeds: [10, 11, 12], data: [bccd, cards, aquarium, hituav]}
  - {study: small-96, policies: &more [baseline], seeds: [10, 11], data: &two [cards, voc07_small]}
  - {study: small-128, policies: *more, seeds: [10, 11], data: *two}
  - {study: small-256, policies: *more, seeds: [10, 11], data: *two}
  - {study: faster_rcnn, policies: &both [baseline, searched], seeds: [10, 11, 12], data: &other [cards, bccd]}
  - {study: retinanet, policies: *both, seeds: [10, 11, 12], data: *other}
  - {study: quick-500, policies: [paste], seeds: [10]}
  - {study: quick-1000, policies: [paste], seeds: [10]}
  - {study: masks, policies: [paste], seeds: [10], data: [facades]}
  - {study: yolo11n, policies: [ultralytics, searched], seeds: [10, 11, 12], data: *other}
