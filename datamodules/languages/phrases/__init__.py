"""Documents that reuse an inventory of constituents."""
