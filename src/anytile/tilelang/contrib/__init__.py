"""Facts about the device."""
