"""The bootstrap: its statistics, replicates and intervals."""
