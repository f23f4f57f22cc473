"""What every part needs: errors, options, registries, the cache folder, seeds and the terminal."""
