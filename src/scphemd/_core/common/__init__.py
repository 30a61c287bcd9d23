"""What every subject uses: blocks of work, groups, principal axes, neighbours and batches."""
