"""Programs that build and measure megaops. They are not installed with it."""
