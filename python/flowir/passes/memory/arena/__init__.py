"""The analyses and rewrites behind `--allocate-workspace`."""
