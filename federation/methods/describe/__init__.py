"""Who took part: participant flow, characteristics, missingness and survival curves."""
