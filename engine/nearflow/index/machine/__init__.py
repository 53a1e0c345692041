"""What compiled loops are made with: the compile cache, raw memory and SIMD."""
