"""Working settings for one identity on one platform, as `carnet snippet` prints them."""
