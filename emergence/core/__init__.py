"""What every other package uses: signals, files, locks, the cache and settings."""
