"""Trees from contours, as in the HARF paper: gPb-owt-ucm, computed here or read from files."""
