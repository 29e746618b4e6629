"""Matrix products on the tensor cores: `wgmma` and `mma.sync`, or else `fma`."""
