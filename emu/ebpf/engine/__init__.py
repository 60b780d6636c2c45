"""The two tiers, and the translator that they share."""
