"""Building blocks for drivers. `hmz.plugins` exports them."""
