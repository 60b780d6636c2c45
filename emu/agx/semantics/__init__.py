"""What each instruction computes, on both encodings and both tiers."""
