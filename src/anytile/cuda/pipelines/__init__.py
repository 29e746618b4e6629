"""Software pipelining and warp specialisation, as rewrites on block IR."""
