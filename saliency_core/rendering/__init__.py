"""From a map to masks, cut-outs, crops and a row."""
