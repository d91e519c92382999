"""Recording: arrays and numbers that note what is done to them, and the guards on where they came from."""
