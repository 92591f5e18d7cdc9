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
  # The recipe as it is, scored as version 0.1.0 was.
  quick:
    sets: {bccd: {data.val_split: val}, hituav: {data.ignore_classes: []}}

runs:
  - {study: quick, policies: [paste], seeds: [10], data: [voc07_small, cards, facades, bccd]}
