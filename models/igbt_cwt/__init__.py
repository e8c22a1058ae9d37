"""The CWT-MTNet monitor of IGBT ageing, at 112 pixels, and the inverter that it is trained on."""
