"""The callbacks that every event model brings with it."""
