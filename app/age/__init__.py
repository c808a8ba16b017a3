"""Age-at-death estimation from 3D scans of the pubic symphysis."""
