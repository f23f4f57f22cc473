"""What every part needs: errors, the cache folder, seeds and the terminal."""
